#include <luge/luge.hpp>
#include <luge/models/resnet.hpp>

namespace luge::models {
namespace {

nn::Conv2d make_conv(Index in, Index out, Index kernel, Index stride) {
  nn::Conv2d layer{in, out, {.kernel = kernel, .stride = stride, .padding = kernel / 2, .bias = false}};
  nn::init::he_normal(layer.weight);
  return layer;
}

struct BasicBlock final : nn::Layer {
  BasicBlock(Index in, Index out, Index stride)
      : conv1(make_conv(in, out, 3, stride)), conv2(make_conv(out, out, 3, 1)), bn1(out), bn2(out) {
    if (stride != 1 || in != out) downsample.add(make_conv(in, out, 1, stride)).add(nn::BatchNorm2d{out});
  }

  Tensor forward(const Tensor& x) const override { return relu(bn2(conv2(relu(bn1(conv1(x))))) + downsample(x)); }

  void visit(nn::Visitor& visitor) override {
    visitor.child("conv1", conv1);
    visitor.child("bn1", bn1);
    visitor.child("conv2", conv2);
    visitor.child("bn2", bn2);
    visitor.child("downsample", downsample);
  }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample;  // the identity when empty
};

}  // namespace

ResNet::ResNet(Index classes, const ResNetOptions& options)
    : conv1(make_conv(options.channels, options.width, 7, 2)), bn1(options.width), fc(8 * options.width, classes) {
  Index in = options.width;
  for (int stage = 0; stage < 4; ++stage) {
    CheckSettings("ResNet").positive("each element of blocks", options.blocks[stage]);
    const Index out = options.width << stage;
    for (Index block = 0; block < options.blocks[stage]; ++block, in = out)
      stages[stage].add(BasicBlock{in, out, stage > 0 && block == 0 ? 2 : 1});
  }
}

Tensor ResNet::features(const Tensor& x) const {
  Tensor value = relu(max_pool2d(bn1(conv1(x)), {.kernel = 3, .stride = 2, .padding = 1}));
  for (const nn::Sequential& stage : stages) value = stage(value);
  return flatten(adaptive_avg_pool2d(value, 1), 1);
}

void ResNet::visit(nn::Visitor& visitor) {
  visitor.child("conv1", conv1);
  visitor.child("bn1", bn1);
  for (int stage = 0; stage < 4; ++stage) visitor.child(fmt::format("layer{}", stage + 1), stages[stage]);
  visitor.child("fc", fc);
}

}  // namespace luge::models

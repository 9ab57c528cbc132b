#include <luge/luge.hpp>
#include <luge/models/cnn.hpp>

namespace luge::models {

nn::Sequential cnn(Index channels, Index classes, const CnnOptions& options) {
  const Index width = options.width;
  nn::Sequential model;
  const auto add_conv_block = [&](Index in, Index out) -> nn::Sequential& {
    // Batch normalization would cancel a bias.
    return model.add(nn::Conv2d{in, out, {.kernel = 3, .padding = 1, .bias = false}})
        .add(nn::BatchNorm2d{out})
        .add(nn::ReLU{});
  };
  add_conv_block(channels, width).add(nn::MaxPool2d{});
  add_conv_block(width, 2 * width);
  add_conv_block(2 * width, 2 * width).add(nn::MaxPool2d{});
  add_conv_block(2 * width, 4 * width).add(nn::AdaptiveMaxPool2d{3});
  model.add(nn::Flatten{}).add(nn::Dropout{options.dropout});
  model.add(nn::Linear{4 * width * 3 * 3, 4 * width}).add(nn::ReLU{}).add(nn::Linear{4 * width, classes});
  return model;
}

}  // namespace luge::models

#pragma once

#include <array>

#include <luge/nn/conv.hpp>
#include <luge/nn/linear.hpp>
#include <luge/nn/norm.hpp>
#include <luge/nn/sequential.hpp>

namespace luge::models {

struct ResNetOptions {
  std::array<Index, 4> blocks{2, 2, 2, 2};  ///< Blocks per stage. The default is ResNet-18; {3, 4, 6, 3} is ResNet-34.
  Index channels = 3;
  Index width = 64;
};

/// A residual network (He et al., 2016), with the parameter names of torchvision and timm.
class ResNet final : public nn::Layer {
 public:
  explicit ResNet(Index classes = 1000, const ResNetOptions& options = {});

  Tensor forward(const Tensor& x) const override { return fc(features(x)); }
  /// Returns the input of `fc`: `[n, 8 * width]`.
  Tensor features(const Tensor& x) const;
  void visit(nn::Visitor& visitor) override;

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  std::array<nn::Sequential, 4> stages{nn::Sequential{}, nn::Sequential{}, nn::Sequential{}, nn::Sequential{}};
  nn::Linear fc;
};

}  // namespace luge::models

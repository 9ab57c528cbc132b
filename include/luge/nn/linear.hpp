#pragma once

#include <luge/nn/module.hpp>

namespace luge::nn {

struct LinearOptions {
  bool bias = true;
};

/// Maps `[*, in]` to `[*, out]`. As in PyTorch, `weight` and `bias` are initialized uniformly in ±1/√in.
class Linear final : public Layer {
 public:
  Linear(Index in, Index out, LinearOptions options = {});

  Tensor forward(const Tensor& x) const override;
  Tensor forward_fused(const Tensor& x, Following& following) const override;
  void visit(Visitor& visitor) override;
  std::string settings() const override;

  Tensor weight;  ///< `[out, in]`
  Tensor bias;    ///< `[out]`, or undefined
};

}  // namespace luge::nn

#pragma once

#include <luge/nn/module.hpp>

namespace luge::nn {

/// Maps int64 token indices `[*]` to embeddings `[*, size]`. `weight` is initialized from the standard normal.
class Embedding final : public Layer {
 public:
  Embedding(Index tokens, Index size);

  Tensor forward(const Tensor& x) const override;
  void visit(Visitor& visitor) override { visitor.parameter("weight", weight, Role::embedding); }
  std::string settings() const override { return fmt::format("{}, {}", weight.size(0), weight.size(1)); }

  Tensor weight;  ///< `[tokens, size]`
};

}  // namespace luge::nn

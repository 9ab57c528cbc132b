#pragma once

#include <luge/nn/embedding.hpp>
#include <luge/nn/linear.hpp>
#include <luge/nn/norm.hpp>
#include <luge/nn/sequential.hpp>

namespace luge::models {

struct GptOptions {
  Index context = 64;  ///< The maximum sequence length.
  Index width = 128;
  Index heads = 4;
  Index blocks = 4;
  double dropout = 0;
};

/// A small language model: causal, pre-norm transformer blocks over learned token and position embeddings.
class Gpt final : public nn::Layer {
 public:
  explicit Gpt(Index vocabulary, const GptOptions& options = {});

  /// Maps int64 tokens `[n, steps]` to next-token logits `[n, vocabulary, steps]`. The class axis is 1, as the losses
  /// and metrics expect.
  Tensor forward(const Tensor& tokens) const override;
  void visit(nn::Visitor& visitor) override;

  /// Appends `count` sampled tokens to each row of `tokens` `[n, steps]`. The logits are divided by `temperature`.
  Tensor generate(Tensor tokens, Index count, double temperature = 1) const;

  Index context() const { return position.weight.size(0); }

  nn::Embedding token, position;
  nn::Sequential blocks;
  nn::LayerNorm norm;
  nn::Linear head;
};

}  // namespace luge::models

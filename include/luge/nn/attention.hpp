// Attention over batch-first sequences `[n, steps, width]`.
#pragma once

#include <luge/nn/linear.hpp>
#include <luge/nn/norm.hpp>
#include <luge/ops/attention.hpp>

namespace luge::nn {

/// The keys that attention excludes. As in PyTorch's modules, true means masked.
struct AttentionMasks {
  Tensor padding{};  ///< bool `[n, keys]`
  /// `[queries, keys]`, or any shape that broadcasts to `[n, heads, queries, keys]`: bool, or floating-point values
  /// that are added to the scores.
  Tensor hidden{};
  bool causal = false;  ///< Masks the keys after each query's step.
  /// Required if `causal` is set and the numbers of queries and keys differ.
  std::optional<CausalAlignment> alignment{};
};

struct MultiheadAttentionOptions {
  double dropout = 0;  ///< Dropout probability of the attention weights.
  bool bias = true;
};

class MultiheadAttention final : public Module {
 public:
  MultiheadAttention(Index width, Index heads, const MultiheadAttentionOptions& options = {});

  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionMasks& masks = {}) const;
  /// Self-attention.
  Tensor operator()(const Tensor& x, const AttentionMasks& masks = {}) const { return (*this)(x, x, x, masks); }

  void visit(Visitor& visitor) override;
  std::string settings() const override;

  Tensor in_proj_weight;  ///< `[3 * width, width]`: the query, key and value projections
  Tensor in_proj_bias;
  Linear out_proj;

 private:
  Index head_count_;
  double dropout_;
};

struct TransformerBlockOptions {
  std::optional<Index> hidden{};  ///< Width of the feed-forward network: 4 * width by default.
  double dropout = 0;
  bool causal = false;
  bool norm_first = true;  ///< Pre-norm. If false, post-norm: normalizes after each residual sum.
  bool relu = false;       ///< Uses ReLU instead of GELU.
};

/// Self-attention, then a feed-forward network, each with a residual connection. Parameter names match PyTorch's
/// TransformerEncoderLayer.
class TransformerBlock final : public Layer {
 public:
  TransformerBlock(Index width, Index heads, const TransformerBlockOptions& options = {});

  using Layer::operator();
  Tensor operator()(const Tensor& x, AttentionMasks masks) const;
  Tensor forward(const Tensor& x) const override { return (*this)(x, AttentionMasks{}); }
  void visit(Visitor& visitor) override;
  std::string settings() const override;

  MultiheadAttention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;

 private:
  TransformerBlockOptions options_;
};

}  // namespace luge::nn

#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/nn/attention.hpp>
#include <luge/nn/init.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/attention.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/matmul.hpp>
#include <luge/ops/shape.hpp>

#include "nn/format_option.hpp"

namespace luge::nn {
namespace {

Index validate_width(Index width, Index heads) {
  require(width > 0 && heads > 0 && width % heads == 0, "MultiheadAttention: width {} is not divisible into {} heads",
          width, heads);
  return width;
}

// Merges `masks.hidden` and `masks.padding` in the op's convention, where true means visible.
Tensor combine_masks(const AttentionMasks& masks, const Tensor& key) {
  const bool is_additive = masks.hidden.defined() && masks.hidden.dtype() != boolean;
  Tensor visible = masks.hidden.defined() && !is_additive ? ~masks.hidden : masks.hidden;
  if (!masks.padding.defined()) return visible;
  const Shape expected_shape{key.size(0), key.size(1)};
  require(masks.padding.dtype() == boolean && masks.padding.shape() == expected_shape,
          "MultiheadAttention: expected a padding mask of bool {}, got {} {}", expected_shape, masks.padding.dtype(),
          masks.padding.shape());
  const Tensor is_unpadded = reshape(~masks.padding, {expected_shape[0], 1, 1, expected_shape[1]});
  return !visible.defined() ? is_unpadded
         : is_additive      ? where(is_unpadded, visible, -INFINITY)
                            : is_unpadded & visible;
}

}  // namespace

MultiheadAttention::MultiheadAttention(Index width, Index heads, const MultiheadAttentionOptions& options)
    : out_proj(validate_width(width, heads), width, {.bias = options.bias}),
      head_count_(heads),
      dropout_(options.dropout) {
  CheckSettings("MultiheadAttention").fraction("dropout", dropout_);
  in_proj_weight = variable(Tensor::empty({3 * width, width}));
  init::xavier_uniform(in_proj_weight);
  if (!options.bias) return;
  in_proj_bias = variable(zeros({3 * width}));
  init::constant(out_proj.bias, 0);
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMasks& masks) const {
  const Index width = in_proj_weight.size(1);
  const auto project_heads = [&](const Tensor& x, Index projection_index) {
    require(x.rank() == 3 && x.size(2) == width, "MultiheadAttention: expected input [n, steps, {}], got {}", width,
            x.shape());
    const auto slice_projection = [&](const Tensor& packed) {
      return packed.defined() ? slice(packed, 0, projection_index * width, (projection_index + 1) * width) : packed;
    };
    return transpose(reshape(linear(x, slice_projection(in_proj_weight), slice_projection(in_proj_bias)),
                             {x.size(0), x.size(1), head_count_, width / head_count_}),
                     1, 2);
  };
  const Tensor q = project_heads(query, 0), k = project_heads(key, 1), v = project_heads(value, 2);
  const Tensor context = scaled_dot_product_attention(q, k, v,
                                                      {.mask = combine_masks(masks, key),
                                                       .dropout = is_training() ? dropout_ : 0,
                                                       .causal = masks.causal,
                                                       .alignment = masks.alignment});
  return out_proj(reshape(transpose(context, 1, 2), query.shape()));
}

void MultiheadAttention::visit(Visitor& visitor) {
  visitor.parameter("in_proj_weight", in_proj_weight, Role::matrix);
  visitor.parameter("in_proj_bias", in_proj_bias, Role::bias);
  visitor.child("out_proj", out_proj);
}

std::string MultiheadAttention::settings() const {
  return fmt::format("{}, {} heads", in_proj_weight.size(1), head_count_) + format_non_default("dropout", dropout_, 0);
}

TransformerBlock::TransformerBlock(Index width, Index heads, const TransformerBlockOptions& options)
    : self_attn(width, heads, {.dropout = options.dropout}),
      linear1(width, options.hidden.value_or(4 * width)),
      linear2(linear1.weight.size(0), width),
      norm1(width),
      norm2(width),
      options_(options) {}

Tensor TransformerBlock::operator()(const Tensor& x, AttentionMasks masks) const {
  masks.causal |= options_.causal;
  const auto apply_dropout = [&](const Tensor& value) {
    return is_training() ? dropout(value, options_.dropout) : value;
  };
  const auto apply_attention = [&](const Tensor& value) { return apply_dropout(self_attn(value, masks)); };
  const auto apply_feed_forward = [&](const Tensor& value) {
    return apply_dropout(linear2(apply_dropout(options_.relu ? relu(linear1(value)) : gelu(linear1(value)))));
  };
  if (options_.norm_first) {
    const Tensor residual = x + apply_attention(norm1(x));
    return residual + apply_feed_forward(norm2(residual));
  }
  const Tensor residual = norm1(x + apply_attention(x));
  return norm2(residual + apply_feed_forward(residual));
}

void TransformerBlock::visit(Visitor& visitor) {
  visitor.child("self_attn", self_attn);
  visitor.child("linear1", linear1);
  visitor.child("linear2", linear2);
  visitor.child("norm1", norm1);
  visitor.child("norm2", norm2);
}

std::string TransformerBlock::settings() const {
  return std::to_string(linear1.weight.size(1)) + format_non_default("causal", options_.causal) +
         format_non_default("norm last", !options_.norm_first) + format_non_default("relu", options_.relu);
}

}  // namespace luge::nn

#include "kernels/attention.hpp"

#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/activation.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/attention.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/matmul.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"
#include "ops/batch_layout.hpp"
#include "ops/checks.hpp"
#include "ops/decomposition.hpp"
#include "ops/dropout.hpp"

namespace luge {
namespace {

constexpr const char* op = "attention";

struct AttentionConfig {
  double scale, dropout;
  std::optional<Index> diagonal;  // see kernels::AttentionHead
  RandomStream stream;
};

// `inputs` are the query, the key, the value and the additive mask.
Tensor decompose_attention(const AttentionConfig& config, const Tensors& inputs) {
  Tensor scores = matmul(inputs[0], transpose(inputs[1])) * config.scale;
  Tensor visible = inputs[3].defined() ? inputs[3] != -INFINITY : Tensor{};
  if (config.diagonal) {
    const Tensor causal_mask = arange(scores.size(-1)) <= unsqueeze(arange(scores.size(-2)), 1) + *config.diagonal;
    visible = visible.defined() ? visible & causal_mask : causal_mask;
  }
  if (visible.defined()) scores = where(visible, inputs[3].defined() ? scores + inputs[3] : scores, -INFINITY);
  Tensor weights = softmax(scores);
  // A row may be fully masked, and a masked weight's gradient may overflow. Neither occurs in a causal export.
  const bool is_exported_causal = is_tracing() && !inputs[3].defined() && config.diagonal >= 0;
  if (visible.defined() && !is_exported_causal) weights = where(visible, weights, 0);
  if (config.dropout > 0)
    weights = is_tracing() ? dropout(weights, config.dropout)
                           : apply_dropout_mask(weights, config.dropout, config.stream, {});

  const Tensor& value = inputs[2];
  // An exported graph runs each check on every call, so it only zeroes the values that all queries mask: the padding.
  if (is_tracing() && inputs[3].defined())
    return matmul(weights, where(transpose(max(visible, -2, {.keepdim = true})) > 0, value, 0));
  if (is_tracing() || !visible.defined() || all_finite(value)) return matmul(weights, value);
  const Tensor finite = abs(detach(value)) < INFINITY;
  const Tensor attends_non_finite = matmul(cast(visible, value.dtype()), cast(~finite, value.dtype())) > 0;
  return matmul(weights, where(finite, value, 0)) + where(attends_non_finite, full({}, NAN, value.dtype()), 0);
}

// A batch of matrices with contiguous rows and any layout of the other axes, so that splitting heads needs no copy.
class HeadBatch {
 public:
  HeadBatch(const Tensor& x, const Shape& batch) {
    if (!x.defined()) return;
    tensor = internal::get_axis_extents(x, x.rank() - 1).inner == 1 ? detach(x) : internal::ensure_layout(x);
    offsets_ = get_matrix_offsets(tensor, batch);
    row_stride_ = x.size(-2) == 1 ? 0 : strides_of(x.shape(), tensor.order())[x.rank() - 2];
  }

  /// Allocates a batch with the same memory layout and rows of length `size`.
  HeadBatch allocate_like(Index size) const {
    return {Tensor::empty(tensor.shape().with(tensor.rank() - 1, size), tensor.dtype(),
                          tensor.size(-1) == 1 ? AxisOrder{} : tensor.order()),
            get_batch_shape(tensor)};
  }

  template <class T>
  kernels::Rows<T> get_rows(Index head) const {
    return {tensor.defined() ? reinterpret_cast<T*>(internal::get_bytes(tensor)) + offsets_.get_offset(head) : nullptr,
            row_stride_};
  }

  Tensor tensor;

 private:
  kernels::StridedLayout offsets_;
  Index row_stride_ = 0;
};

struct AttentionProblem {
  AttentionProblem(const AttentionConfig& config, const Tensor& q, const Tensor& k, const Tensor& v,
                   const Tensor& additive)
      : config(config),
        batch(get_batch_shape(q)),
        query(q, batch),
        key(k, batch),
        value(v, batch),
        mask(additive, batch) {}

  /// Calls `body(index, head)` for each head, in parallel.
  void for_each_head(const auto& body) const {
    const Index query_count = query.tensor.size(-2), key_count = key.tensor.size(-2), size = key.tensor.size(-1);
    dispatch_floating(query.tensor.dtype(), op, [&]<class T>(T) {
      parallel_for(batch.numel(), grain_for(query_count * key_count * size / 8), [&](Index begin, Index end) {
        for (Index i = begin; i < end; ++i) {
          body(i, kernels::AttentionHead<T>{
                      query_count, key_count, size, value.tensor.size(-1), static_cast<T>(config.scale),
                      config.diagonal, query.get_rows<const T>(i), key.get_rows<const T>(i), value.get_rows<const T>(i),
                      mask.get_rows<const T>(i), config.dropout, config.stream, i * query_count * key_count});
        }
      });
    });
  }

  AttentionConfig config;
  Shape batch;
  HeadBatch query, key, value, mask;
};

void compute_gradients(Pullback& p, const AttentionConfig& config) {
  const AttentionProblem problem(config, p.input(0), p.input(1), p.input(2), p.input(3));
  const HeadBatch grad_output(p.grad(), problem.batch);
  const HeadBatch grad_query = problem.query.allocate_like(p.shape(0).back()),
                  grad_key = problem.key.allocate_like(p.shape(1).back()),
                  grad_value = problem.value.allocate_like(p.shape(2).back());
  problem.for_each_head([&]<class T>(Index i, const kernels::AttentionHead<T>& head) {
    head.backward(grad_output.get_rows<const T>(i), grad_query.get_rows<T>(i), grad_key.get_rows<T>(i),
                  grad_value.get_rows<T>(i));
  });
  p.give(0, grad_query.tensor);
  p.give(1, grad_key.tensor);
  p.give(2, grad_value.tensor);
}

// Converts `mask` to an additive mask with at least two axes and `key_count` columns.
Tensor make_additive_mask(const Tensor& mask, const Tensor& query, Index key_count) {
  if (!mask.defined()) return mask;
  const Shape scores = query.shape().with(query.rank() - 1, key_count);
  require(broadcast_shapes(mask.shape(), scores, "attention's mask") == scores,
          "{}: mask of shape {} does not broadcast to the scores of shape {}", op, mask.shape(), scores);
  require(mask.dtype() == boolean || mask.dtype() == query.dtype(), "{}: expected a bool or {} mask, got {}", op,
          query.dtype(), mask.dtype());
  const Tensor additive = mask.dtype() == boolean ? where(mask, zeros({}, query.dtype()), -INFINITY) : mask;
  return broadcast_to(additive, broadcast_shapes(mask.shape(), {1, key_count}, op));
}

std::optional<Index> get_causal_diagonal(const AttentionOptions& options, Index query_count, Index key_count) {
  require(options.causal || !options.alignment, "{}: alignment has no effect unless causal is set", op);
  if (!options.causal) return {};
  require(query_count == key_count || options.alignment,
          "{}: causal is ambiguous for {} queries and {} keys. Set .alignment to CausalAlignment::lower_right if the "
          "queries are the last steps, as with cached keys, or to CausalAlignment::upper_left if they are the first",
          op, query_count, key_count);
  return options.alignment == CausalAlignment::lower_right ? key_count - query_count : 0;
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const auto is_matrix_batch = [&](const Tensor& x) {
    return x.rank() >= 2 && x.size(-1) > 0 && get_batch_shape(x) == get_batch_shape(query);
  };
  require(is_matrix_batch(query) && is_matrix_batch(key) && is_matrix_batch(value) && key.size(-1) == query.size(-1) &&
              key.size(-2) == value.size(-2) && key.size(-2) > 0,
          "{}: expected [*, queries, size], [*, keys, size] and [*, keys, value size], got {}, {} and {}", op,
          query.shape(), key.shape(), value.shape());
  require_same_dtype(op, query, key);
  require_same_dtype(op, query, value);
  const AttentionConfig config{options.scale.value_or(1 / std::sqrt(query.size(-1))), options.dropout,
                               get_causal_diagonal(options, query.size(-2), key.size(-2)),
                               options.dropout > 0 ? next_random_stream() : RandomStream{}};
  CheckSettings(op).fraction("dropout", config.dropout).positive("scale", config.scale);
  const Tensor mask = make_additive_mask(options.mask, query, key.size(-2));
  if (mask.requires_grad() || is_tracing()) return decompose_attention(config, {query, key, value, mask});

  const AttentionProblem problem(config, query, key, value, mask);
  const HeadBatch result = problem.query.allocate_like(value.size(-1));
  problem.for_each_head(
      [&]<class T>(Index i, const kernels::AttentionHead<T>& head) { head.forward(result.get_rows<T>(i)); });
  return record({op, Keep::inputs}, result.tensor, {query, key, value, mask}, [config](Pullback& p) {
    if (is_recording())
      return differentiate_decomposition(p, 4,
                                         [&](const Tensors& inputs) { return decompose_attention(config, inputs); });
    compute_gradients(p, config);
  });
}

}  // namespace luge

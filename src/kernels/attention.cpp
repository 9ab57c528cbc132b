#include "kernels/attention.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/dropout.hpp"
#include "kernels/gemm.hpp"
#include "kernels/packed.hpp"

namespace luge::kernels {
namespace {

// A copy of a matrix with its rows padded to full vectors, as the microkernel requires of its right operand.
template <class T>
class PackedOperand {
 public:
  PackedOperand(Matrix<T> source, Index rows, Index columns)
      : data_(rows * round_up(columns, get_microkernels<T>().lanes)),
        stride_(pack_panel(source, rows, columns, data_.data())) {}

  Rows<const T> get_rows_from(Index row) const { return {&data_[row * stride_], stride_}; }

 private:
  Scratch<T> data_;
  Index stride_;
};

template <class T>
Matrix<T> to_matrix(Rows<const T> rows) {
  return {rows.data, rows.stride, 1};
}

// With `masked`, a zero in `a` cancels its term even if the factor in `b` is infinite or NaN. That is slow, so it is
// used only after the unmasked GEMM has returned a non-finite result.
template <class T>
void multiply(bool masked, Matrix<T> a, Rows<const T> b, Rows<T> c, Index rows, Index columns, Index k,
              bool accumulate = false) {
  if (masked) {
    for (Index row = 0; row < rows; ++row) {
      if (!accumulate) std::fill_n(c[row], columns, 0);
      for (Index term = 0; term < k; ++term) {
        const T weight = *a.at(row, term);
        for (Index column = 0; weight != 0 && column < columns; ++column) c[row][column] += weight * b[term][column];
      }
    }
    return;
  }
  if (k > max_sequential_terms)
    return gemm(GemmProblem<T>{rows, columns, k, a, to_matrix(b), c.data, c.stride, nullptr, nullptr, accumulate});
  get_microkernels<T>().multiply({.rows = rows,
                                  .columns = columns,
                                  .k = k,
                                  .a = a.data,
                                  .a_row_stride = a.row_stride,
                                  .a_k_stride = a.column_stride,
                                  .b = b.data,
                                  .b_k_stride = b.stride,
                                  .c = c.data,
                                  .c_row_stride = c.stride,
                                  .accumulate = accumulate});
}

// Calls `visit(first_query, count, visible_count, weights)` for each block of `count` queries, which attend to the
// first `visible_count` keys. The weights are those before dropout.
template <class T>
void for_each_block(const AttentionHead<T>& head, const auto& visit) {
  const Index block_size = head.key_count <= 128 ? 16 : 48;  // small blocks skip more causally masked keys
  const Index diagonal = head.diagonal.value_or(head.key_count);
  const PackedOperand<T> packed_keys(to_matrix(head.key).transpose(), head.head_size, head.key_count);
  const Scratch<T> weights(block_size * head.key_count);
  const auto softmax = get_math_kernels<T>().attention_softmax;
  for (Index first_query = 0; first_query < head.query_count; first_query += block_size) {
    const Index count = std::min(block_size, head.query_count - first_query);
    const Index visible_count = std::clamp<Index>(first_query + count + diagonal, 1, head.key_count);
    multiply<T>(false, {head.query[first_query], head.query.stride, 1}, packed_keys.get_rows_from(0),
                {weights.data(), visible_count}, count, visible_count, head.head_size);
    for (Index row = 0; row < count; ++row) {
      softmax(&weights[row * visible_count], head.mask.data != nullptr ? head.mask[first_query + row] : nullptr,
              head.scale, first_query + row + 1 + diagonal, visible_count);
    }
    visit(first_query, count, visible_count, weights.data());
  }
}

// Applies dropout in place to a block of attention weights or of their gradients.
template <class T>
void drop_weights(const AttentionHead<T>& head, Index first_query, Index count, Index visible_count, T* block) {
  for (Index row = 0; head.dropout > 0 && row < count; ++row, block += visible_count)
    apply_dropout(block, block, head.stream_offset + (first_query + row) * head.key_count, visible_count, head.dropout,
                  head.stream);
}

template <class T>
void compute_output(const AttentionHead<T>& head, bool masked, Rows<T> output) {
  const PackedOperand<T> packed_values(to_matrix(head.value), head.key_count, head.value_size);
  for_each_block(head, [&](Index first_query, Index count, Index visible_count, T* weights) {
    drop_weights(head, first_query, count, visible_count, weights);
    multiply<T>(masked, {weights, visible_count, 1}, packed_values.get_rows_from(0),
                {output[first_query], output.stride}, count, head.value_size, visible_count);
  });
}

// Zeroes the weights of a query whose `grad_output` is zero, and the gradient of each weight that is zero.
template <class T>
void clear_unused_entries(std::span<const T> grad_output, T* weights, T* grad_weights, Index visible_count) {
  if (std::ranges::all_of(grad_output, [](T gradient) { return gradient == 0; }))
    std::fill_n(weights, visible_count, 0);
  for (Index key = 0; key < visible_count; ++key) {
    if (weights[key] == 0) grad_weights[key] = 0;
  }
}

template <class T>
void compute_gradients(const AttentionHead<T>& head, bool masked, Rows<const T> grad_output, Rows<T> grad_query,
                       Rows<T> grad_key, Rows<T> grad_value) {
  const Index query_count = head.query_count, key_count = head.key_count, head_size = head.head_size,
              value_size = head.value_size;
  const PackedOperand<T> packed_queries(to_matrix(head.query), query_count, head_size),
      packed_keys(to_matrix(head.key), key_count, head_size);
  const PackedOperand<T> packed_values(to_matrix(head.value).transpose(), value_size, key_count),
      packed_grad_output(to_matrix(grad_output), query_count, value_size);
  for (Index row = 0; row < key_count; ++row) {
    std::fill_n(grad_key[row], head_size, 0);
    std::fill_n(grad_value[row], value_size, 0);
  }
  const auto softmax_backward = get_math_kernels<T>().attention_softmax_backward;
  for_each_block(head, [&](Index first_query, Index count, Index visible_count, T* weights) {
    const Scratch<T> grad_scores(count * visible_count);
    multiply<T>(masked, to_matrix(packed_grad_output.get_rows_from(first_query)), packed_values.get_rows_from(0),
                {grad_scores.data(), visible_count}, count, visible_count, value_size);
    drop_weights(head, first_query, count, visible_count, grad_scores.data());
    for (Index row = 0; row < count; ++row) {
      if (masked)
        clear_unused_entries<T>(std::span(grad_output[first_query + row], value_size), weights + row * visible_count,
                                &grad_scores[row * visible_count], visible_count);
      softmax_backward(weights + row * visible_count, &grad_scores[row * visible_count], head.scale, visible_count);
    }
    drop_weights(head, first_query, count, visible_count, weights);
    const Matrix<T> grad_score_matrix{grad_scores.data(), visible_count, 1};
    multiply<T>(masked, {weights, 1, visible_count}, packed_grad_output.get_rows_from(first_query), grad_value,
                visible_count, value_size, count, true);
    multiply<T>(masked, grad_score_matrix.transpose(), packed_queries.get_rows_from(first_query), grad_key,
                visible_count, head_size, count, true);
    multiply<T>(masked, grad_score_matrix, packed_keys.get_rows_from(0), {grad_query[first_query], grad_query.stride},
                count, head_size, visible_count);
  });
}

}  // namespace

// A non-finite value propagates to its column of the output for every query of each block that reads it. The last block
// reads all values that any block reads, so checking the last row suffices.
template <class T>
void AttentionHead<T>::forward(Rows<T> output) const {
  compute_output(*this, false, output);
  if (query_count > 0 && !get_math_kernels<T>().all_finite(output[query_count - 1], value_size))
    compute_output(*this, true, output);
}

// Likewise, a non-finite key propagates to the last query's gradient, a non-finite query to the first key's, and a
// non-finite score to every element of its query's.
template <class T>
void AttentionHead<T>::backward(Rows<const T> grad_output, Rows<T> grad_query, Rows<T> grad_key,
                                Rows<T> grad_value) const {
  compute_gradients(*this, false, grad_output, grad_query, grad_key, grad_value);
  if (query_count == 0) return;
  bool finite = get_math_kernels<T>().all_finite(grad_query[query_count - 1], head_size) &&
                get_math_kernels<T>().all_finite(grad_key[0], head_size);
  for (Index row = 0; row < query_count; ++row) finite &= std::isfinite(grad_query[row][0]);
  if (!finite) compute_gradients(*this, true, grad_output, grad_query, grad_key, grad_value);
}

template struct AttentionHead<float>;
template struct AttentionHead<double>;

}  // namespace luge::kernels

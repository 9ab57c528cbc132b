#pragma once

#include <algorithm>

#include <luge/core/function_ref.hpp>
#include <luge/core/shape.hpp>

#include "kernels/math.hpp"

namespace luge::kernels {

/// A matrix whose rows or columns are contiguous: one of the strides is 1.
template <class T>
struct Matrix {
  const T* data;
  Index row_stride;
  Index column_stride;

  const T* at(Index row, Index column) const { return data + row * row_stride + column * column_stride; }
  Matrix transpose() const { return {data, column_stride, row_stride}; }
};

/// c = activation(a * b + bias), or with `accumulate`, activation(a * b + c).
template <class T>
struct GemmProblem {
  Index rows, columns, k;
  Matrix<T> a, b;
  T* c;
  Index c_row_stride;
  const T* bias = nullptr;
  ArrayFunction<T> activation = nullptr;
  bool accumulate = false;

  /// The subproblem that computes one block of c.
  GemmProblem get_block(Index row, Index column, Index block_rows, Index block_columns) const {
    GemmProblem part = *this;
    part.rows = block_rows;
    part.columns = block_columns;
    part.a.data = a.at(row, 0);
    part.b.data = b.at(0, column);
    part.c += row * c_row_stride + column;
    if (bias != nullptr) part.bias += column;
    return part;
  }

  /// The subproblem of terms `first` to `first + count` of each sum.
  GemmProblem slice_k(Index first, Index count) const {
    GemmProblem part = *this;
    part.k = count;
    part.a.data = a.at(0, first);
    part.b.data = b.at(first, 0);
    return part;
  }

  /// Applies the activation to the final c, while it is in the cache.
  void activate() const { kernels::activate(activation, c, c_row_stride, rows, columns); }
};

/// Large problems use the thread pool. The result does not depend on the number of threads.
void gemm(const GemmProblem<float>& problem);
void gemm(const GemmProblem<double>& problem);

/// Calls `body(begin, end)` on each thread with the columns that `gemm` assigns to that thread in a problem with few
/// rows.
void for_each_column_partition(Index rows, Index columns, Index k, FunctionRef<void(Index, Index)> body);

/// Below this k, a float32 sum is never split, so a block computed separately is bitwise identical to that block of the
/// full result.
inline constexpr Index min_split_k = 512;

/// The maximum number of terms that are added sequentially. The rounding error of such a sum grows with its length.
inline constexpr Index max_sequential_terms = 4096;

/// The smallest multiple of `task_count` that splits `term_count` terms into sums of at most `max_sequential_terms`.
inline Index count_partial_sums(Index term_count, Index task_count) {
  return round_up(std::max<Index>(1, ceil_div(term_count, max_sequential_terms)), task_count);
}

}  // namespace luge::kernels

// The microkernels of every GEMM. Each runs on the calling thread.
#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// c[i, j] = initial + sum over s and k of a[i, s, k] * b[s, k, j], where `initial` is c itself, the bias or zero.
///
/// The sum runs over `segment_count` segments of `k` terms, so a convolution can read its windows in place. `a` may
/// have any strides. `b` and `c` are contiguous along j, and the rows of `b` must be readable up to a multiple of the
/// vector width. Each sum is sequential, so the result is bitwise identical for any split of a GEMM into panels.
template <class T>
struct Panel {
  Index rows = 0, columns = 0, k = 0, segment_count = 1;
  const T* a = nullptr;
  Index a_row_stride = 0, a_k_stride = 1, a_segment_stride = 0;
  const T* b = nullptr;
  Index b_k_stride = 0, b_segment_stride = 0;
  T* c = nullptr;
  Index c_row_stride = 0;
  const T* bias = nullptr;
  Index bias_row_stride = 0;  ///< Only for `multiply`.
  bool accumulate = false;
};

/// Rows that start `stride` elements apart. A stride of 0 broadcasts one row.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;

  T* operator[](Index row) const { return data + row * stride; }
};

/// One operand of `compute_dot_products`: `count` rows at `offsets` from `data`. Each is read in segments that are
/// `stride` elements apart.
template <class T>
struct DotRows {
  const T* data;
  const Index* offsets;
  Index count, stride;
  const Index* starts;  ///< The first segment of each run.
  Index result_stride;  ///< Between the results of adjacent rows.
};

template <class T>
struct GemmMicrokernels {
  Index lanes;        ///< The number of elements per vector.
  Index panel_width;  ///< The column count of the widest register tile.

  void (*multiply)(const Panel<T>& panel);

  /// y[j] = bias[j] + dot(x, row j of w). For few input rows, this is faster than transposing `w`.
  void (*dot_rows)(const T* x, const T* w, Index w_row_stride, const T* bias, T* y, Index rows, Index k);

  /// The dot product of each row of `a` with each row of `b`, over runs of `run_lengths[i]` segments. Each run should
  /// fit in the cache. The `length` of a segment is a multiple of the vector width.
  void (*compute_dot_products)(DotRows<T> a, DotRows<T> b, std::span<const Index> run_lengths, Index length, T* result);

  /// Copies a matrix, zero-padding each row to a multiple of the vector width.
  void (*pack)(const T* source, Index source_row_stride, T* target, Index target_row_stride, Index rows, Index columns);

  /// target[j, i] = source[i, j] for a source of `rows` x `columns`. With `pad`, zero-pads the target's rows like
  /// `pack`.
  void (*transpose)(const T* source, Index source_row_stride, T* target, Index target_row_stride, Index rows,
                    Index columns, bool pad);

  /// total += a * factors, elementwise, in row order. Null `factors` are treated as 1.
  void (*add_rows)(Rows<T> total, Rows<const T> a, Rows<const T> factors, Index rows, Index columns);

  /// Sums `rows` rows sequentially. Intended for at most a few hundred rows that are still in the cache.
  void (*sum_rows)(Rows<const T> a, Index rows, Index columns, T* sums);

  /// Like `multiply`, but elementwise along the columns: c[i, j] = initial + sum of a[i, s, k, j] * b[s, k, j].
  /// Reads no memory past the last column.
  void (*multiply_elementwise)(const Panel<T>& panel);
};

/// The microkernels of the active instruction set. T is float or double.
template <class T>
const GemmMicrokernels<T>& get_microkernels();

}  // namespace luge::kernels

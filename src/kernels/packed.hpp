// The right operand of a GEMM, packed for the microkernel.
#pragma once

#include <algorithm>

#include <luge/core/memory.hpp>
#include <luge/core/threads.hpp>

#include "kernels/gemm.hpp"
#include "kernels/gemm_microkernel.hpp"

namespace luge::kernels {

/// Packs `columns` columns of `b` into consecutive rows padded to full vectors, and returns the length of those rows.
template <class T>
Index pack_panel(const Matrix<T>& b, Index k, Index columns, T* target) {
  const GemmMicrokernels<T>& microkernels = get_microkernels<T>();
  const Index row_length = round_up(columns, microkernels.lanes);
  if (b.column_stride == 1) {
    microkernels.pack(b.data, b.row_stride, target, row_length, k, columns);
  } else {
    microkernels.transpose(b.data, b.column_stride, target, row_length, columns, k, true);
  }
  return row_length;
}

/// Converts a problem at most one panel wide to the microkernel's arguments. The rows of `b` must be contiguous, unless
/// the caller replaces `b` by a packed copy.
template <class T>
Panel<T> make_panel(const GemmProblem<T>& p) {
  return {.rows = p.rows,
          .columns = p.columns,
          .k = p.k,
          .a = p.a.data,
          .a_row_stride = p.a.row_stride,
          .a_k_stride = p.a.column_stride,
          .b = p.b.data,
          .b_k_stride = p.b.row_stride,
          .c = p.c,
          .c_row_stride = p.c_row_stride,
          .bias = p.bias,
          .accumulate = p.accumulate};
}

/// `count` matrices, `stride` elements apart in the source, that are packed once and multiplied many times.
template <class T>
class PackedMatrices {
 public:
  PackedMatrices(const Matrix<T>& b, Index k, Index columns, Index count = 1, Index stride = 0)
      : microkernels_(get_microkernels<T>()),
        k_(k),
        columns_(columns),
        data_(count * k * round_up(columns, microkernels_.lanes)) {
    parallel_for(count * get_panel_count(), grain_for(k * microkernels_.panel_width / 4), [&](Index begin, Index end) {
      for (Index index = begin; index < end; ++index) {
        const Index matrix = index / get_panel_count(), panel = index % get_panel_count();
        pack_panel<T>({b.at(0, get_first_column(panel)) + matrix * stride, b.row_stride, b.column_stride}, k,
                      get_width(panel), get_panel_data(panel, matrix));
      }
    });
  }

  Index get_panel_count() const { return ceil_div(columns_, microkernels_.panel_width); }
  Index get_first_column(Index panel) const { return panel * microkernels_.panel_width; }

  /// The microkernel's arguments for one panel. The caller sets `rows`, `a` and `c`.
  Panel<T> get_panel(Index panel, Index matrix = 0) const {
    return {.columns = get_width(panel),
            .k = k_,
            .b = get_panel_data(panel, matrix),
            .b_k_stride = round_up(get_width(panel), microkernels_.lanes)};
  }

  /// c = a * b + bias, or with `accumulate`, c += a * b. Only a large problem uses the thread pool.
  void multiply(Rows<const T> a, Index rows, Rows<T> c, const T* bias, bool accumulate, Index matrix = 0) const {
    parallel_for(get_panel_count(), grain_for(std::max<Index>(rows, 4) * k_ * microkernels_.panel_width / 32),
                 [&](Index begin, Index end) {
                   for (Index index = begin; index < end; ++index) {
                     Panel<T> problem = get_panel(index, matrix);
                     problem.rows = rows;
                     problem.a = a.data;
                     problem.a_row_stride = a.stride;
                     problem.c = c.data + get_first_column(index);
                     problem.c_row_stride = c.stride;
                     problem.bias = bias != nullptr ? bias + get_first_column(index) : nullptr;
                     problem.accumulate = accumulate;
                     microkernels_.multiply(problem);
                   }
                 });
  }

 private:
  Index get_width(Index panel) const { return std::min(microkernels_.panel_width, columns_ - get_first_column(panel)); }
  T* get_panel_data(Index panel, Index matrix) const {
    return data_.data() + (matrix * round_up(columns_, microkernels_.lanes) + get_first_column(panel)) * k_;
  }

  const GemmMicrokernels<T>& microkernels_;
  Index k_, columns_;
  Scratch<T> data_;
};

}  // namespace luge::kernels

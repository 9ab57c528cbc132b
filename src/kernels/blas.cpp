// The uses of xtensor-blas and OpenBLAS: LAPACK, and the float64 GEMMs for which the microkernel is slower.
#include "kernels/blas.hpp"

#include <xtensor-blas/xblas.hpp>
#include <xtensor-blas/xlinalg.hpp>

#include <algorithm>
#include <climits>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/core/xtensor_headers.hpp>

#include "core/openblas_threads.hpp"
#include "kernels/gemm.hpp"
#include "kernels/packed.hpp"

namespace luge::kernels {
namespace {

struct BlasOperand {
  cxxblas::Transpose transpose;
  int leading_dimension;

  BlasOperand(const Matrix<double>& matrix, Index rows, Index columns) {
    const bool row_major = matrix.column_stride == 1 && (rows == 1 || matrix.row_stride >= columns);
    transpose = row_major ? cxxblas::NoTrans : cxxblas::Trans;
    const Index stride = row_major ? std::max(matrix.row_stride, columns) : std::max(matrix.column_stride, rows);
    require(stride <= INT_MAX, "a float64 matrix has at most {} rows or columns, got {}", INT_MAX, stride);
    leading_dimension = static_cast<int>(stride);
  }
};

// The shapes for which the microkernel was measured to be faster than OpenBLAS: `a` is read in place, and a panel of
// `b` fits in the L2 cache.
bool prefers_microkernel(const GemmProblem<double>& p) {
  return simd() == Simd::avx512 && p.a.column_stride == 1 && p.k > 16 && p.k <= 1024 && p.rows > 4 && p.columns > 4;
}

void gemm_with_microkernel(const GemmProblem<double>& p) {
  const GemmMicrokernels<double>& microkernels = get_microkernels<double>();
  const Scratch<double> packed(microkernels.panel_width * p.k);
  for (Index column = 0; column < p.columns; column += microkernels.panel_width) {
    const GemmProblem<double> block =
        p.get_block(0, column, p.rows, std::min(microkernels.panel_width, p.columns - column));
    Panel<double> panel = make_panel(block);
    panel.b = packed.data();
    panel.b_k_stride = pack_panel(block.b, p.k, block.columns, packed.data());
    microkernels.multiply(panel);
    block.activate();
  }
}

void gemm_block(const GemmProblem<double>& p) {
  if (prefers_microkernel(p)) return gemm_with_microkernel(p);
  const bool has_initial_value = p.accumulate || p.bias != nullptr || p.k == 0;
  for (Index row = 0; has_initial_value && !p.accumulate && row < p.rows; ++row) {
    for (Index column = 0; column < p.columns; ++column)
      p.c[row * p.c_row_stride + column] = p.bias ? p.bias[column] : 0;
  }
  if (p.k > 0) {
    const BlasOperand a(p.a, p.rows, p.k);
    const BlasOperand b(p.b, p.k, p.columns);
    const BlasOperand c({p.c, p.c_row_stride, 1}, p.rows, p.columns);
    const OpenBlasScope scope;
    cxxblas::gemm<int>(cxxblas::RowMajor, a.transpose, b.transpose, static_cast<int>(p.rows),
                       static_cast<int>(p.columns), static_cast<int>(p.k), 1.0, p.a.data, a.leading_dimension, p.b.data,
                       b.leading_dimension, has_initial_value ? 1.0 : 0.0, p.c, c.leading_dimension);
  }
  p.activate();
}

}  // namespace

void gemm(const GemmProblem<double>& p) {
  if (p.rows == 0 || p.columns == 0) return;
  // The blocks depend only on the sizes, not on the thread count, because OpenBLAS's rounding depends on the block.
  const bool by_rows = p.rows >= p.columns;
  // With one very small dimension, the GEMM is memory-bound.
  const Index cost_per_line = std::max<Index>(1, p.k * std::max<Index>(8, by_rows ? p.columns : p.rows));
  const Index length = by_rows ? p.rows : p.columns;
  const Index grain = std::max(ceil_div(1 << 19, cost_per_line), std::min<Index>(256, ceil_div(length, 2)));
  parallel_for(length, grain, [&](Index begin, Index end) {
    gemm_block(by_rows ? p.get_block(begin, 0, end - begin, p.columns) : p.get_block(0, begin, p.rows, end - begin));
  });
}

void orthonormalize_columns(double* matrix, Index rows, Index columns) {
  const std::array shape{static_cast<std::size_t>(rows), static_cast<std::size_t>(columns)};
  auto values = xt::adapt(matrix, shape[0] * shape[1], xt::no_ownership(), shape);
  const OpenBlasScope scope;
  const auto [q, r] = xt::linalg::qr(values);
  for (Index row = 0; row < rows; ++row) {
    for (Index column = 0; column < columns; ++column)
      values(row, column) = r(column, column) < 0 ? -q(row, column) : q(row, column);
  }
}

}  // namespace luge::kernels

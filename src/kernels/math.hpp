#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// y[i] = f(x[i]) on the calling thread. `x` and `y` may alias.
template <class T>
using ArrayFunction = void (*)(const T* x, T* y, Index size);

/// Applies `function`, unless it is null, in place to a matrix with row stride `stride`.
template <class T>
void activate(ArrayFunction<T> function, T* matrix, Index stride, Index rows, Index columns) {
  if (function == nullptr) return;
  if (stride == columns) return function(matrix, matrix, rows * columns);
  for (Index row = 0; row < rows; ++row) function(matrix + row * stride, matrix + row * stride, columns);
}

/// The maximum `size` for `column_softmax`. Longer columns would be evicted between passes, and their sums would lose
/// precision.
inline constexpr Index max_softmax_column = 128;

template <class T>
struct MathKernels {
  ArrayFunction<T> exp, log, sin, cos, tanh, sigmoid, relu, softplus, expm1, gelu, silu, normal_cdf;
  void (*pow)(const T* base, const T* exponent, T* y, Index size);
  void (*elu)(const T* x, const T* alpha, T* y, Index size);
  void (*binary_cross_entropy)(const T* logits, const T* target, T* y, Index size);

  /// The input gradient of each function, from its arguments and its output gradient `gradient`.
  void (*gelu_gradient)(const T* x, const T* gradient, T* y, Index size);
  void (*silu_gradient)(const T* x, const T* gradient, T* y, Index size);
  void (*elu_gradient)(const T* x, const T* alpha, const T* gradient, T* y, Index size);
  void (*binary_cross_entropy_gradient)(const T* logits, const T* target, const T* gradient, T* y, Index size);
  /// From the `output` of log_softmax and `total`, the sum of `gradient` along the axis.
  void (*log_softmax_gradient)(const T* output, const T* total, const T* gradient, T* y, Index size);

  /// The maximum, or with a `sign` of -1 the minimum. Propagates NaN.
  T (*find_extremum)(const T* x, Index size, T sign);

  bool (*all_finite)(const T* x, Index size);

  /// Along each of `rows` consecutive rows.
  void (*softmax)(const T* x, T* y, Index rows, Index size);
  void (*log_softmax)(const T* x, T* y, Index rows, Index size);
  /// softmax, or with `logarithm` log_softmax, along each of `columns` adjacent columns of `size` rows with row stride
  /// `stride`.
  void (*column_softmax)(const T* x, T* y, Index size, Index stride, Index columns, bool logarithm);

  /// Replaces the first `visible_count` of a row's `size` scores by softmax(scale * scores + mask), and the rest by 0.
  /// `mask` may be null. A fully masked row becomes 0.
  void (*attention_softmax)(T* scores, const T* mask, T scale, Index visible_count, Index size);
  /// Replaces `gradient`, that of a row of `weights`, by the gradient of its scores.
  void (*attention_softmax_backward)(const T* weights, T* gradient, T scale, Index size);
};

/// The kernels of the active instruction set. T is float or double.
template <class T>
const MathKernels<T>& get_math_kernels();

}  // namespace luge::kernels

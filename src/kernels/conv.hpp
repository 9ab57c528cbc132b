// Convolution as an implicit GEMM: the left operand is read in place, with no im2col buffer.
#pragma once

#include <luge/core/shape.hpp>

#include "kernels/math.hpp"

namespace luge::kernels {

/// The geometry of a sliding window along one axis of an image.
struct WindowAxis {
  Index in, out, kernel, stride, padding, dilation;

  Index get_padded_size() const { return in + 2 * padding; }
};

/// The memory layout of images is [batch, height, width, channels], and that of weights is [kernel height, kernel
/// width, channels per group, outputs].
struct Convolution {
  Index batch, channels, outputs, groups;
  WindowAxis y, x;
  /// If true, the memory layout of images is [height, width, channels, batch].
  bool batch_last = false;
};

/// T is float or double. The results do not depend on the number of threads.
template <class T>
struct ConvKernels {
  /// Whether the `batch_last` layout is supported and faster, given whether the input already has it.
  static bool prefers_batch_last(const Convolution& shape, bool input_is_batch_last);

  /// `bias` and `activation` may be null.
  static void forward(const Convolution& shape, const T* input, const T* weight, const T* bias,
                      ArrayFunction<T> activation, T* output);
  static void compute_input_gradient(const Convolution& shape, const T* grad_output, const T* weight, T* result);
  /// `grad_bias` may be null.
  static void compute_weight_gradient(const Convolution& shape, const T* input, const T* grad_output, T* result,
                                      T* grad_bias);
};

}  // namespace luge::kernels

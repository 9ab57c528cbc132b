// Pooling of images with memory layout [height, width, channels]. Each function processes one block of rows, on the
// calling thread.
#pragma once

#include <span>

#include <luge/core/shape.hpp>

#include "kernels/norm.hpp"

namespace luge::kernels {

/// The index range of one window along an axis, and that axis's factor in the divisor of an average.
struct Extent {
  Index begin, end, divisor;
};

/// A block of an image: the rows from `top` to `bottom`, and the windows inside them.
struct Pooling {
  Index top, bottom, width, channels;
  std::span<const Extent> rows, columns;
  /// Whether each pixel is in exactly one window.
  bool is_partition;

  Index get_first_offset() const { return top * width * channels; }
  Index get_pixel_count() const { return (bottom - top) * width; }
};

template <class T>
struct PoolKernels {
  /// Stores each window's first maximum or NaN in `y`, and its row-major pixel index in `indices`. With `signs`, one
  /// per channel, the values are compared after multiplication by the sign.
  void (*max_pool_forward)(const Pooling& pooling, const T* x, const T* signs, T* y, T* indices);
  /// Scatters `grad_output` to the pixels in `indices`. With `norm_coefficients`, also backpropagates through a
  /// normalization of `x`.
  void (*max_pool_backward)(const Pooling& pooling, const T* grad_output, const T* indices,
                            const NormGradCoefficients<T>* norm_coefficients, const T* x, T* grad_input);
  void (*avg_pool_forward)(const Pooling& pooling, const T* x, T* y);
  /// The adjoint of `avg_pool_forward`.
  void (*avg_pool_backward)(const Pooling& pooling, const T* grad_output, T* grad_input);
};

template <class T>
const PoolKernels<T>& get_pool_kernels();

}  // namespace luge::kernels

// Convolution of images with memory layout [height, width, channels, batch]. It is vectorized over the batch, so all
// lanes are used at any channel count. Strides, dilations and groups must be 1.
#pragma once

#include "kernels/conv.hpp"

namespace luge::kernels {

/// See `ConvKernels`.
template <class T>
struct BatchLastConv {
  static void forward(const Convolution& shape, const T* input, const T* weight, const T* bias,
                      ArrayFunction<T> activation, T* output);
  static void compute_weight_gradient(const Convolution& shape, const T* input, const T* grad_output, T* result,
                                      T* grad_bias);
};

}  // namespace luge::kernels

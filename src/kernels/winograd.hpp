// 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3), which computes four pixels with 16 multiplications instead of 36 and
// is as accurate as direct convolution (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015).
#pragma once

#include "kernels/conv.hpp"

namespace luge::kernels {

/// Whether the algorithm supports `shape`, and saves more time than its transforms cost.
bool should_use_winograd(const Convolution& shape);

/// See `ConvKernels`.
template <class T>
struct Winograd {
  static void forward(const Convolution& shape, const T* input, const T* weight, const T* bias,
                      ArrayFunction<T> activation, T* output);
  static void compute_weight_gradient(const Convolution& shape, const T* input, const T* grad_output, T* result,
                                      T* grad_bias);
};

}  // namespace luge::kernels

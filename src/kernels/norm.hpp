// Normalization of a row-major matrix along its columns (channels) or along its rows, on the calling thread.
#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// The input gradient of a normalized channel is gain * grad_output + input_scale * (x - mean) + offset.
template <class T>
struct NormGradCoefficients {
  const T *gain = nullptr, *input_scale = nullptr, *mean = nullptr, *offset = nullptr;
};

/// y = (x - mean) / sqrt(variance + eps) * weight + bias along each row. Unless `centered`, the mean is taken as 0.
template <class T>
struct RowNorm {
  Index size;
  bool centered;
  T eps;
  const T *weight, *bias;  ///< Either may be null.
};

template <class T>
struct NormKernels {
  /// Each channel's mean, and its sum of squared deviations from that mean.
  void (*compute_channel_moments)(const T* x, T* means, T* squares, Index rows, Index channels);
  /// y = (x - mean) * gain + shift
  void (*apply_channel_affine)(const T* x, const T* mean, const T* gain, const T* shift, T* y, Index rows,
                               Index channels);
  /// Each channel's sum of grad_output, and of grad_output * (x - mean).
  void (*compute_channel_sums)(const T* grad_output, const T* x, const T* mean, T* sums, T* products, Index rows,
                               Index channels);
  /// A null `grad_output` is treated as 0.
  void (*compute_channel_gradient)(const NormGradCoefficients<T>& coefficients, const T* x, const T* grad_output,
                                   T* grad_input, Index rows, Index channels);

  /// `statistics` receives two values per row: the mean and the reciprocal of the standard deviation.
  void (*row_forward)(const RowNorm<T>& norm, const T* x, T* y, T* statistics, Index rows);
  /// `sums` receives these rows' contribution to the weight gradient, followed by that to the bias gradient.
  void (*row_backward)(const RowNorm<T>& norm, const T* x, const T* statistics, const T* grad_output, T* grad_input,
                       T* sums, Index rows);
};

template <class T>
const NormKernels<T>& get_norm_kernels();

}  // namespace luge::kernels

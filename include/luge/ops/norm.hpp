// Normalization. Each `weight` and `bias` may be left undefined.
#pragma once

#include <luge/ops/conv.hpp>

namespace luge {

struct BatchNormOptions {
  bool training = false;  ///< Use the batch statistics, and update the running statistics.
  double momentum = 0.1;
  double eps = 1e-5;
  /// Fused ops that follow the normalization, in the same passes over memory.
  Activation activation = Activation::none;
  std::optional<PoolOptions> max_pool{};
};

/// Normalizes over all axes of `[n, channels, *]` but the channels. The running statistics are `[channels]`, and are
/// updated in place. A batch with one value per channel has no variance, so it is normalized as in evaluation mode.
/// Throws NonFinite, and changes neither statistic, if one would become infinite or NaN.
Tensor batch_norm(const Tensor& x, Tensor running_mean, Tensor running_var, const Tensor& weight = {},
                  const Tensor& bias = {}, const BatchNormOptions& options = {});

/// Normalizes over the last axes, whose sizes are `shape`.
Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// As `layer_norm`, but divides by the root mean square and does not subtract the mean.
Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight = {}, double eps = 1e-6);

/// Normalizes each group of channels of each sample of `[n, channels, *]`. `weight` and `bias` are `[channels]`.
Tensor group_norm(const Tensor& x, Index groups, const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5);

}  // namespace luge

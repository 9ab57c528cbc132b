#pragma once

#include <algorithm>

#include "kernels/conv.hpp"

namespace luge::kernels {

/// A convolution with very few output channels leaves most vector lanes unused. Folding adjacent output pixels into the
/// channels fills them: the result is that of a convolution with a wider kernel and a larger stride, and has the same
/// memory layout.
class WidthFolding {
 public:
  WidthFolding(const Convolution& shape, Index lanes)
      : shape_(shape), fold_factor_(shape.groups == 1 && shape.x.dilation == 1 ? lanes / shape.outputs : 1) {
    while (fold_factor_ > 1 && shape.x.out % fold_factor_ != 0) --fold_factor_;
    if (fold_factor_ < 2) return;
    folded.outputs *= fold_factor_;
    folded.x.kernel += (fold_factor_ - 1) * shape.x.stride;
    folded.x.stride *= fold_factor_;
    folded.x.out /= fold_factor_;
  }

  bool is_profitable() const { return fold_factor_ > 1; }
  Index get_weight_size() const { return folded.y.kernel * folded.x.kernel * folded.channels * folded.outputs; }

  template <class T>
  void widen_parameters(const T* weight, const T* bias, T* wide_weight, T* wide_bias) const {
    std::fill_n(wide_weight, get_weight_size(), 0);
    for_each_copy([&](Index index, Index wide_index) { wide_weight[wide_index] = weight[index]; });
    for (Index i = 0; i < folded.outputs; ++i) wide_bias[i] = bias != nullptr ? bias[i % shape_.outputs] : 0;
  }

  /// The adjoint of `widen_parameters`: sums the gradients of each parameter's copies.
  template <class T>
  void reduce_gradients(const T* wide_weight, const T* wide_bias, T* weight, T* bias) const {
    std::fill_n(weight, shape_.y.kernel * shape_.x.kernel * shape_.channels * shape_.outputs, 0);
    for_each_copy([&](Index index, Index wide_index) { weight[index] += wide_weight[wide_index]; });
    for (Index i = 0; bias != nullptr && i < folded.outputs; ++i) {
      bias[i % shape_.outputs] = wide_bias[i] + (i < shape_.outputs ? 0 : bias[i % shape_.outputs]);
    }
  }

 private:
  // Calls `visit(index, wide_index)` for each copy of each weight in the widened kernel.
  void for_each_copy(const auto& visit) const {
    const Index run_length = shape_.x.kernel * shape_.channels, outputs = shape_.outputs;
    for (Index ky = 0; ky < shape_.y.kernel; ++ky) {
      for (Index pixel = 0; pixel < fold_factor_; ++pixel) {
        const Index first = (ky * folded.x.kernel + pixel * shape_.x.stride) * shape_.channels;
        for (Index k = 0; k < run_length; ++k) {
          for (Index o = 0; o < outputs; ++o)
            visit((ky * run_length + k) * outputs + o, (first + k) * folded.outputs + pixel * outputs + o);
        }
      }
    }
  }

  Convolution shape_;
  Index fold_factor_;

 public:
  Convolution folded = shape_;
};

}  // namespace luge::kernels

#include "optim/clip.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/arithmetic.hpp>

#include "optim/vector_ops.hpp"

namespace luge::optim {

void GradientClipper::accumulate_norm(const Tensor& gradient) {
  if (!max_norm_) return;
  const auto compute_global_norm = [&] {
    return std::hypot(norm_, compute_l2_norm(prescale_ == 1 ? gradient : gradient * prescale_));
  };
  double global_norm = compute_global_norm();
  if (global_norm > 0x1p600 && prescale_ == 1) {
    prescale_ = 0x1p-512;
    norm_ *= prescale_;
    global_norm = compute_global_norm();
  }
  norm_ = global_norm;
  if (!std::isfinite(norm_))
    throw NonFinite(fmt::format("clip_norm: the norm of the gradients is {}. The weights are unchanged", norm_));
  scale_ = std::min(*max_norm_ / norm_, 1 / prescale_);
}

Tensor GradientClipper::operator()(const Tensor& gradient) const {
  if (!is_active()) return gradient;
  Tensor clipped = Tensor::empty(gradient.shape(), gradient.dtype(), gradient.order());
  dispatch_floating(gradient.dtype(), "clip", [&]<class T>(T) {
    const T* input = gradient.data<T>();
    T* output = clipped.mutable_data<T>();
    const double limit = max_value_.value_or(std::numeric_limits<double>::infinity());
    parallel_for(gradient.numel(), element_grain, [&](Index begin, Index end) {
      // In float64, since the scale of huge gradients is too small for float32.
      vectorized([input, output, begin, end, limit, prescale = prescale_, scale = scale_] {
#pragma omp simd
        for (Index i = begin; i < end; ++i) {
          const double scaled = input[i] * prescale * scale;
          output[i] = static_cast<T>(scaled > limit ? limit : scaled < -limit ? -limit : scaled);
        }
      });
    });
  });
  return clipped;
}

}  // namespace luge::optim

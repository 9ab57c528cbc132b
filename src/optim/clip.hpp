#pragma once

#include <luge/optim/optimizer.hpp>

namespace luge::optim {

/// Gradient clipping for one step: call `accumulate_norm` on every gradient, then `operator()` on each.
class GradientClipper {
 public:
  explicit GradientClipper(const OptimizerOptions& options)
      : max_norm_(options.clip_norm), max_value_(options.clip_value) {}

  void accumulate_norm(const Tensor& gradient);
  /// Whether any gradient may change.
  bool is_active() const { return max_value_ || prescale_ * scale_ < 1; }
  Tensor operator()(const Tensor& gradient) const;

 private:
  std::optional<double> max_norm_;
  std::optional<double> max_value_;
  double prescale_ = 1;  // applied to each gradient first, so that `norm_` is finite and `scale_` is not denormal
  double norm_ = 0;
  double scale_ = 1;
};

}  // namespace luge::optim

#pragma once

#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/ops/arithmetic.hpp>

namespace luge {

struct AverageOptions {
  double beta = 0.9;            ///< The effective window is about 1 / (1 - beta) values.
  bool bias_correction = true;  ///< Divides by 1 - beta^t in `value()`, which removes the bias toward 0.
};

namespace detail {
/// Returns `beta * average + (1 - beta) * value`, for the update with index `count`.
Tensor update_average(const Tensor& average, const Tensor& value, double beta, Index count);
}  // namespace detail

/// An exponentially weighted average, v = beta * v + (1 - beta) * value, of doubles or of tensors.
template <class Value = double>
class WeightedAverage {
 public:
  explicit WeightedAverage(AverageOptions options = {}) : options_(options) {
    CheckSettings("WeightedAverage").below_one("beta", options.beta);
  }

  /// Resumes from the `raw()` and `count()` of another average.
  WeightedAverage(AverageOptions options, Value raw, Index count) : WeightedAverage(options) {
    raw_ = std::move(raw);
    count_ = count;
  }

  void add(const Value& value) {
    const double one_minus_beta = 1 - options_.beta;
    if constexpr (std::same_as<Value, Tensor>) {
      require(count_ == 0 || value.shape() == raw_.shape(), "WeightedAverage: expected shape {}, got {}", raw_.shape(),
              value.shape());
      raw_ = count_ == 0 ? one_minus_beta * detach(value)
                         : detail::update_average(raw_, detach(value), options_.beta, count_);
    } else {
      raw_ = options_.beta * raw_ + one_minus_beta * value;
    }
    ++count_;
  }

  Value value() const {
    require(count_ > 0, "WeightedAverage: no value has been added yet");
    return raw_ / (options_.bias_correction ? 1 - std::pow(options_.beta, count_) : 1);
  }

  /// The average without bias correction.
  const Value& raw() const { return raw_; }
  Index count() const { return count_; }

 private:
  AverageOptions options_;
  Value raw_{};
  Index count_ = 0;
};

}  // namespace luge

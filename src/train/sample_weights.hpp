// Sample weights, for losses and metrics.
#pragma once

#include <algorithm>

#include <luge/core/settings.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

namespace luge {

/// Returns `weight` as float64, shaped to broadcast to `values_shape`, whose leading axes it must match.
inline Tensor align_weights(const char* op, const Tensor& weight, const Shape& values_shape) {
  Shape shape = weight.shape();
  while (shape.rank() > std::max(1, values_shape.rank()) && shape.back() == 1) shape = shape.erased(shape.rank() - 1);
  if (shape.rank() == 2 && shape[1] == 1) shape = shape.erased(1);
  require(shape.rank() > 0 && shape.rank() <= values_shape.rank() &&
              std::equal(shape.begin(), shape.end(), values_shape.begin()),
          "{}: weight of shape {} does not match the leading axes of {}", op, weight.shape(), values_shape);
  while (shape.rank() < values_shape.rank()) shape.push_back(1);
  Tensor aligned = reshape(cast(detach(weight), f64), shape);
  for (const Tensor& extreme : {min(aligned), max(aligned)})
    CheckSettings(op).non_negative("each sample weight", extreme.item());
  return aligned;
}

struct WeightedMean {
  double total = 0;
  double weight = 0;

  void add(double value, double value_weight) {
    if (value_weight == 0) return;  // even if `value` is NaN
    total += value * value_weight;
    weight += value_weight;
  }
  double value() const { return weight > 0 ? total / weight : 0; }
};

}  // namespace luge

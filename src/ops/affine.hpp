#pragma once

#include <luge/ops/arithmetic.hpp>
#include <luge/ops/shape.hpp>

namespace luge {

/// x * weight + bias, with `weight` and `bias` reshaped to `shape`. Either may be undefined.
inline Tensor apply_affine(Tensor x, const Tensor& weight, const Tensor& bias, const Shape& shape) {
  if (weight.defined()) x = x * reshape(weight, shape);
  return bias.defined() ? x + reshape(bias, shape) : x;
}

/// `[channels, 1, ...]`, which broadcasts along axis 1 of `x`.
inline Shape get_channel_shape(const Tensor& x) {
  Shape shape{x.size(1)};
  while (shape.rank() + 1 < x.rank()) shape.push_back(1);
  return shape;
}

}  // namespace luge

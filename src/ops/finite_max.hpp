#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

/// The maximum of `x` over `axes`, with keepdim, or `fallback` where the maximum is zero or not finite. The result is
/// detached. Dividing magnitudes by it keeps their squares from overflowing.
Tensor compute_finite_max(const Tensor& x, const Axes& axes, double fallback);

}  // namespace luge

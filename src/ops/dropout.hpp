#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/core/random.hpp>

namespace luge {

/// `dropout` with the mask that `stream` generates for the elements in `order`, so that the mask is never stored.
Tensor apply_dropout_mask(const Tensor& x, double p, RandomStream stream, AxisOrder order);

}  // namespace luge

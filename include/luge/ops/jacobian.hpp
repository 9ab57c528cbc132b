#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

/// The derivative of each element of `y` with respect to each element of `x`, with the shape of `y` followed by that of
/// `x`. It is differentiable, like the result of `grad`, and costs one backward pass per element of `y`.
Tensor jacobian(const Tensor& y, const Tensor& x);

/// The second derivatives of a one-element `y`: the shape of `x`, twice.
Tensor hessian(const Tensor& y, const Tensor& x);

}  // namespace luge

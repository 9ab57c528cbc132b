// Element-wise functions of one floating-point tensor. `square`, `abs` and `sign` take int64 too.
#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

Tensor square(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
/// e^x - 1, accurate near 0.
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
/// The gradient at 0 is 0.
Tensor abs(const Tensor& x);
/// -1, 0 or 1. It is constant almost everywhere, so it is not recorded on the tape.
Tensor sign(const Tensor& x);

/// Whether no element is infinite or NaN.
bool all_finite(const Tensor& x);

}  // namespace luge

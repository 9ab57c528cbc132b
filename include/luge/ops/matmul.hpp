#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/ops/activation.hpp>

namespace luge {

/// As `numpy.matmul`: leading axes broadcast, and a vector is treated as a row on the left or a column on the right.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `activation(x * transpose(weight) + bias)` in one pass, for x `[*, in]`, weight `[out, in]` and bias `[out]`.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, Activation activation = Activation::none);

}  // namespace luge

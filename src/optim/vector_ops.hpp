// Vector operations on tensors. Operands must have the same shape, dtype and memory layout.
#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge::optim {

/// Accumulates in float64. The result is bitwise identical for any thread count.
double dot(const Tensor& a, const Tensor& b);

/// Overflows or underflows only if the result does.
double compute_l2_norm(const Tensor& x);

/// y = y_factor * y + x_factor * x. The factors may be outside the range of the tensors' dtype.
void axpby(Tensor& y, double y_factor, double x_factor, const Tensor& x);

}  // namespace luge::optim

// Multiplications in which a zero weight masks its element. IEEE arithmetic has 0 * inf = NaN, so a masked, ignored or
// unused element would corrupt the gradients of the others. Backward functions pass grad_output as the weight.
#pragma once

#include <concepts>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// weight * x, but 0 wherever `weight` is 0.
template <std::floating_point T>
T masked_multiply(T weight, T x) {
  return weight == 0 ? T{0} : weight * x;
}
Tensor masked_multiply(const Tensor& weight, const Tensor& x);

/// weight / x, but 0 wherever `weight` is 0.
Tensor masked_divide(const Tensor& weight, const Tensor& x);

/// `x` with its infinities and NaNs replaced by 0, except where the mask `is_used` is true.
Tensor zero_unused_non_finite(const Tensor& x, const Tensor& is_used);

/// transpose(grad_output) * x, for `[rows, outputs]` and `[rows, inputs]`. A row with a zero gradient is masked.
Tensor compute_weight_gradient(const Tensor& grad_output, const Tensor& x);

}  // namespace luge

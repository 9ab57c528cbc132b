#pragma once

#include <luge/autograd/record.hpp>
#include <luge/core/function_ref.hpp>

namespace luge {

/// Computes a fused op's gradients by differentiating `decomposition`, the same function in primitive ops. This
/// provides higher derivatives for an op whose backward kernel is first-order. The op must have saved all its inputs.
void differentiate_decomposition(Pullback& pullback, int input_count,
                                 FunctionRef<Tensor(const Tensors&)> decomposition);

}  // namespace luge

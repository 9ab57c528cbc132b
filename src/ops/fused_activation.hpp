// Support for ops that fuse an Activation.
#pragma once

#include <utility>

#include <luge/ops/activation.hpp>

#include "kernels/math.hpp"
#include "ops/masked.hpp"

namespace luge {

/// Returns null for `Activation::none`.
template <class T>
kernels::ArrayFunction<T> get_activation_kernel(Activation activation) {
  const kernels::MathKernels<T>& math = kernels::get_math_kernels<T>();
  return std::array<kernels::ArrayFunction<T>, 4>{nullptr, math.relu, math.tanh,
                                                  math.sigmoid}[std::to_underlying(activation)];
}

/// In terms of the output y, the derivatives of tanh and sigmoid are both (offset + y) * (1 - y).
constexpr float get_range_offset(Activation activation) { return activation == Activation::tanh ? 1 : 0; }

/// Calls `body` with the scalar backward function of `activation`: (output, grad_output) -> grad_input.
decltype(auto) dispatch_derivative(Activation activation, const auto& body) {
  if (activation == Activation::relu) return body([]<class T>(T y, T g) { return y <= 0 ? T{0} : g; });
  return body(
      [offset = get_range_offset(activation)](auto y, auto g) { return masked_multiply(g, (offset + y) * (1 - y)); });
}

/// The gradient with respect to the input of `activation`. Differentiable in `grad_output` and `output`.
Tensor activation_backward(Activation activation, const Tensor& grad_output, const Tensor& output);

}  // namespace luge

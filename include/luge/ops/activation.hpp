#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

/// The gradient at 0 is 0.
Tensor relu(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sigmoid(const Tensor& x);
/// log(1 + e^x), with no overflow.
Tensor softplus(const Tensor& x);

/// x times the standard normal CDF of x: the exact form, not the tanh approximation.
Tensor gelu(const Tensor& x);
/// x * sigmoid(x)
Tensor silu(const Tensor& x);
/// x where x > 0, and alpha * (e^x - 1) elsewhere.
Tensor elu(const Tensor& x, double alpha = 1);
/// x where x > 0, and slope * x elsewhere.
Tensor leaky_relu(const Tensor& x, double slope = 0.01);

Tensor softmax(const Tensor& x, Index axis = -1);
Tensor log_softmax(const Tensor& x, Index axis = -1);

/// Zeroes each element with probability `p`, and scales the others by 1 / (1 - p).
Tensor dropout(const Tensor& x, double p);

/// The activations that another op can fuse, since their derivative can be computed from their output.
enum class Activation : std::uint8_t { none, relu, tanh, sigmoid };

Tensor activate(const Tensor& x, Activation activation);

}  // namespace luge

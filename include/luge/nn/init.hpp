// Initializers. Each overwrites a parameter in place: `nn::init::he_normal(layer.weight)`.
// For a weight `[out, in, *kernel]`, fan-in is `in` times the kernel size, and fan-out is `out` times the kernel size.
#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge::nn::init {

void constant(Tensor parameter, double value);
void uniform(Tensor parameter, double low, double high);
void normal(Tensor parameter, double mean, double standard_deviation);

/// Variance 2 / fan-in, for ReLU (He et al., 2015).
void he_normal(Tensor weight);
void he_uniform(Tensor weight);

/// Variance gain² * 2 / (fan-in + fan-out), for tanh (Glorot and Bengio, 2010).
void xavier_normal(Tensor weight, double gain = 1);
void xavier_uniform(Tensor weight, double gain = 1);

/// `gain` times a random matrix with orthonormal rows or columns, whichever are fewer (Saxe et al., 2014).
void orthogonal(Tensor weight, double gain = 1);

/// Returns a new variable, uniform in ±1/√fan_in: the initialization of the built-in layers, as in PyTorch.
Tensor default_variable(const Shape& shape, Index fan_in, AxisOrder order = {});

}  // namespace luge::nn::init

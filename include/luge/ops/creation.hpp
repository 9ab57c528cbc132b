#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/core/random.hpp>

namespace luge {

Tensor full(const Shape& shape, double value, DType dtype = f32);
Tensor zeros(const Shape& shape, DType dtype = f32);
Tensor ones(const Shape& shape, DType dtype = f32);
Tensor full_like(const Tensor& x, double value);
Tensor zeros_like(const Tensor& x);
Tensor ones_like(const Tensor& x);
Tensor eye(Index size, DType dtype = f32);

/// From `start` up to but not including `stop`.
Tensor arange(double start, double stop, double step, DType dtype);

/// As in PyTorch, the dtype is int64 if all the arguments are integers, and float32 otherwise.
template <class Start, class Stop, class Step = int>
  requires(std::is_arithmetic_v<Start> && std::is_arithmetic_v<Stop> && std::is_arithmetic_v<Step>)
Tensor arange(Start start, Stop stop, Step step = 1) {
  return arange(static_cast<double>(start), static_cast<double>(stop), static_cast<double>(step),
                std::integral<std::common_type_t<Start, Stop, Step>> ? i64 : f32);
}

template <class Stop>
  requires std::is_arithmetic_v<Stop>
Tensor arange(Stop stop, DType dtype = std::integral<Stop> ? i64 : f32) {
  return arange(0, static_cast<double>(stop), 1, dtype);
}

/// `count` evenly spaced values, both ends included.
Tensor linspace(double start, double stop, Index count, DType dtype = f32);

/// Uniform in [0, 1).
Tensor rand(const Shape& shape, DType dtype = f32);
/// Standard normal.
Tensor randn(const Shape& shape, DType dtype = f32);
/// int64, uniform in [low, high).
Tensor randint(Index low, Index high, const Shape& shape);
/// A random int64 permutation of [0, count).
Tensor randperm(Index count);

}  // namespace luge

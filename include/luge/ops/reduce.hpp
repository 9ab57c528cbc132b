// Reductions over any axes: `sum(x)` reduces all, `sum(x, 1)` one, `sum(x, {0, -1}, {.keepdim = true})` several.
#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>

namespace luge {

struct ReduceOptions {
  bool keepdim = false;  ///< Retain each reduced axis, with size 1.
};

struct VarianceOptions {
  double correction = 1;  ///< The divisor is the element count minus `correction`.
  bool keepdim = false;
};

struct NormOptions {
  double p = 2;  ///< Positive, or infinity.
  bool keepdim = false;
};

/// bool and uint8 inputs yield int64.
Tensor sum(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
/// bool and integer inputs yield float32.
Tensor mean(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor var(const Tensor& x, const Axes& axes = {}, VarianceOptions options = {});

/// NaN propagates, and ties split the gradient evenly.
Tensor max(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor min(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});

/// The int64 index of the first extremum, in row-major order over the reduced axes.
Tensor argmax(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
Tensor argmin(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});

Tensor logsumexp(const Tensor& x, const Axes& axes = {}, ReduceOptions options = {});
/// The vector p-norm. It overflows only if the result does, and its gradient at 0 is 0.
Tensor norm(const Tensor& x, const Axes& axes = {}, NormOptions options = {});

/// Undoes broadcasting: sums over the axes along which `shape` would be broadcast to the shape of `x`.
Tensor sum_to(const Tensor& x, const Shape& shape);

}  // namespace luge

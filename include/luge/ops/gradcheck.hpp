#pragma once

#include <string>

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>

namespace luge {

struct GradcheckOptions {
  int order = 1;            ///< 2 checks second derivatives as well.
  double step = 1e-6;       ///< The step size of the central differences.
  double tolerance = 1e-6;  ///< The allowed error, relative to max(1, |derivative|).
};

struct [[nodiscard]] GradcheckResult {
  /// Describes the first mismatching derivative. Empty if all match.
  std::string mismatch;

  explicit operator bool() const { return mismatch.empty(); }
};

/// Compares the gradients of `function` at `inputs`, from both `backward` and `grad`, with finite differences.
/// Floating-point inputs must be float64; other inputs are passed through. Each call starts from the same RNG state.
/// A variable, frozen or not, is perturbed in place and restored, so a module's parameters can be inputs.
///
///     assert(gradcheck([](const Tensors& x) { return x[0] * tanh(x[1]); }, {randn({3}, f64), randn({3}, f64)}));
GradcheckResult gradcheck(FunctionRef<Tensor(const Tensors&)> function, const Tensors& inputs,
                          GradcheckOptions options = {});

}  // namespace luge

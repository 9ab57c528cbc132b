#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>

namespace luge {

/// Receives a variable, to be identified with `Tensor::is`, and its gradient.
using GradientHook = FunctionRef<void(const Tensor& variable, const Tensor& gradient)>;

/// The gradient of one loss with respect to each variable that it depends on.
class Gradients {
 public:
  struct Entry {
    Tensor variable;  ///< Has the identity (for `Tensor::is`) and the shape, but not the elements.
    Tensor gradient;
  };

  /// Throws if the loss does not depend on `variable`.
  const Tensor& operator[](const Tensor& variable) const;
  /// Null if the loss does not depend on `variable`.
  const Tensor* find(const Tensor& variable) const;

  /// Accumulates `gradient` into the entry of `variable`, which is created if it is absent.
  void add(const Tensor& variable, Tensor gradient);

  std::size_t size() const { return entries_.size(); }
  /// The iteration order is unspecified.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  friend Gradients backward(const Tensor& loss, GradientHook ready);

  PooledVector<Entry> entries_;  // sorted by node, for binary search
};

/// Differentiates a one-element `loss`. Saved tensors are freed during the pass, so a graph supports one call.
/// `ready` is called with each gradient as soon as it is complete, before those of earlier layers are computed.
Gradients backward(const Tensor& loss, GradientHook ready = {});

/// The gradient of a one-element `y` with respect to `x`, a variable or an op's result. The graph is retained, and the
/// gradient is recorded too, so it can be differentiated again. It is zero if `y` does not depend on `x`.
/// Throws if `x` is a slice, reshape or cast that `y` was not computed from, of elements that `y` does depend on.
Tensor grad(const Tensor& y, const Tensor& x);

/// The same for several `xs`. With `weights` of the shape of `y`, which may be any, differentiates `sum(weights * y)`.
Tensors grad(const Tensor& y, const Tensors& xs, const Tensor& weights = {});

}  // namespace luge

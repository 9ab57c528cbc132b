// Ops that rearrange elements. They share memory with their input where they can.
//
// Views take `x` by value and release it, so that a view of a temporary is the only owner of its elements, and a write
// to it can be rejected.
#pragma once

#include <limits>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// One size may be -1, and is then inferred. If `x` is not contiguous, the result is a copy that rejects writes.
Tensor reshape(Tensor x, const Shape& shape);
/// Merges the axes from `first` to `last`, both included.
Tensor flatten(Tensor x, Index first = 0, Index last = -1);
Tensor unsqueeze(Tensor x, Index axis);
/// The axis must have size 1.
Tensor squeeze(Tensor x, Index axis);

/// Swaps two axes: by default the last two.
Tensor transpose(Tensor x, Index a = -2, Index b = -1);
/// Axis `i` of the result is axis `axes[i]` of `x`.
Tensor permute(Tensor x, const Axes& axes);
/// A copy, broadcast by NumPy's rules.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// `x` with its elements in row-major order: a copy only if they are not already.
Tensor contiguous(const Tensor& x);
/// A row-major copy that shares no memory with `x`. Gradients flow through it.
Tensor clone(const Tensor& x);
/// Floating-point values are truncated toward zero, and must be in the range of the integer type.
Tensor cast(const Tensor& x, DType dtype);

/// Python's `x[start:stop:step]` along one axis: negative bounds count from the end, and both are clamped.
Tensor slice(Tensor x, Index axis, Index start, Index stop = std::numeric_limits<Index>::max(), Index step = 1);
/// The slice at `index` along `axis`, with that axis removed.
Tensor select(Tensor x, Index axis, Index index);
/// Splits `axis` into `count` equal chunks.
Tensors chunk(const Tensor& x, Index count, Index axis = 0);

/// Concatenates tensors along an existing axis.
Tensor cat(const Tensors& parts, Index axis = 0);
/// Concatenates tensors of equal shape along a new axis.
Tensor stack(const Tensors& parts, Index axis = 0);

}  // namespace luge

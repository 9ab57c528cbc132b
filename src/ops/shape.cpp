#include <algorithm>
#include <numeric>

#include <luge/autograd/record.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"

namespace luge {
namespace {

Shape infer_shape(const Shape& requested, const Tensor& x) {
  Shape shape = requested;
  const auto inferred_axis = static_cast<int>(std::ranges::find(requested, -1) - requested.begin());
  if (inferred_axis < shape.rank()) {
    const Index known_size = checked_bytes(shape.with(inferred_axis, 1), 1);
    require(known_size > 0, "reshape: cannot infer the -1 in shape {}, since the other sizes multiply to 0", requested);
    shape[inferred_axis] = x.numel() / known_size;
  }
  require(checked_bytes(shape, 1) == x.numel(), "reshape: cannot reshape {} to {}", x.shape(), requested);
  return shape;
}

Tensor record_identity(const char* op, const Tensor& x, Tensor copy) {
  return record({op, Keep::nothing}, std::move(copy), {x}, [](Pullback& p) { p.give(0, p.grad()); });
}

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) {
  if (shape == x.shape() && !is_tracing()) return x;
  const Tensor source = std::move(x);  // a parameter would live to the end of the caller's expression
  if (is_tracing())
    return trace_op("reshape", {source}, {infer_shape(shape, source)}, [&] { return reshape(source, shape); });
  Tensor result = internal::make_view(internal::ensure_layout(source), infer_shape(shape, source));
  const auto& storage = detail::TensorAccess::storage(source);
  const bool is_copy = detail::TensorAccess::storage(result).get() != storage.get();
  if (is_copy && (!storage.unique() || storage->is_read_only_copy))
    result = internal::mark_read_only_copy(std::move(result));
  return record({"reshape", Keep::nothing}, std::move(result), {source},
                [](Pullback& p) { p.give(0, reshape(p.grad(), p.shape(0))); });
}

Tensor flatten(Tensor x, Index first, Index last) {
  if (x.rank() == 0) return reshape(std::move(x), {1});
  const int begin = x.shape().axis(first, "flatten");
  const int end = x.shape().axis(last, "flatten") + 1;
  require(begin < end, "flatten: first axis {} is after last axis {} in shape {}", first, last, x.shape());
  Shape shape = x.shape().with(begin, x.shape().product(begin, end));
  for (int axis = begin + 1; axis < end; ++axis) shape = shape.erased(begin + 1);
  return reshape(std::move(x), shape);
}

Tensor unsqueeze(Tensor x, Index axis) {
  require(axis >= -x.rank() - 1 && axis <= x.rank(), "unsqueeze: axis {} is out of range for shape {}", axis,
          x.shape());
  const Shape shape = x.shape().inserted(static_cast<int>(axis < 0 ? axis + x.rank() + 1 : axis), 1);
  return reshape(std::move(x), shape);
}

Tensor squeeze(Tensor x, Index axis) {
  const int resolved_axis = x.shape().axis(axis, "squeeze");
  require(x.shape()[resolved_axis] == 1, "squeeze: axis {} of shape {} does not have size 1", axis, x.shape());
  const Shape shape = x.shape().erased(resolved_axis);
  return reshape(std::move(x), shape);
}

Tensor transpose(Tensor x, Index a, Index b) {
  Axes axes = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) axes[axis] = axis;
  std::swap(axes[x.shape().axis(a, "transpose")], axes[x.shape().axis(b, "transpose")]);
  const Tensor source = std::move(x);
  if (is_tracing()) return permute(source, axes);
  return record({"transpose", Keep::nothing}, internal::permute_view(source, axes), {source},
                [=](Pullback& p) { p.give(0, transpose(p.grad(), a, b)); });
}

Tensor permute(Tensor x, const Axes& axes) {
  Axes forward = axes;
  Axes inverse = axes;
  unsigned seen = 0;
  for (int output_axis = 0; output_axis < axes.rank() && axes.rank() == x.rank(); ++output_axis) {
    const int axis = x.shape().axis(axes[output_axis], "permute");
    forward[output_axis] = axis;
    inverse[axis] = output_axis;
    seen |= 1U << axis;
  }
  require(axes.rank() == x.rank() && seen + 1 == 1U << x.rank(), "permute: {} does not list each axis of shape {} once",
          axes, x.shape());
  const Tensor source = std::move(x);
  if (is_tracing()) return trace_op("permute", {source}, {forward}, [&] { return permute(source, axes); });
  return record({"permute", Keep::nothing}, internal::permute_view(source, forward), {source},
                [inverse](Pullback& p) { p.give(0, permute(p.grad(), inverse)); });
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (is_tracing()) return trace_op("broadcast_to", {x}, {shape}, [&] { return broadcast_to(x, shape); });
  if (shape == x.shape()) return x;
  require(broadcast_shapes(x.shape(), shape, "broadcast_to") == shape, "broadcast_to: cannot broadcast {} to {}",
          x.shape(), shape);
  return record({"broadcast_to", Keep::nothing}, internal::make_copy(x, shape, {}), {x},
                [](Pullback& p) { p.give(0, sum_to(p.grad(), p.shape(0))); });
}

Tensor contiguous(const Tensor& x) {
  if (is_tracing()) return trace_op("contiguous", contiguous, x);
  return x.is_contiguous() ? x : record_identity("contiguous", x, internal::ensure_layout(x));
}

Tensor clone(const Tensor& x) {
  if (is_tracing()) return trace_op("clone", clone, x);
  return record_identity("clone", x, internal::make_copy(x, x.shape(), {}));
}

Tensor cast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  if (is_tracing()) return trace_op("cast", {x}, {dtype}, [&] { return cast(x, dtype); });
  return record({"cast", Keep::nothing}, internal::convert_dtype(x, dtype), {x},
                [original = x.dtype()](Pullback& p) { p.give(0, cast(p.grad(), original)); });
}

}  // namespace luge

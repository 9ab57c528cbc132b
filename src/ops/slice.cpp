// Slicing and concatenation.
#include <algorithm>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/backward_pass.hpp"
#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"

namespace luge {
namespace {

// Copies `length` indices along `axis` between two tensors with the same memory layout.
void copy_range(const Tensor& source, Index source_start, Tensor& target, Index target_start, int axis, Index length,
                const internal::AxisExtents& sizes) {
  const Index stride = sizes.inner * size_of(source.dtype());
  kernels::copy_rows(internal::get_bytes(source) + source_start * stride, source.shape()[axis] * stride,
                     internal::get_bytes(target) + target_start * stride, target.shape()[axis] * stride, sizes.outer,
                     length * stride);
}

Tensor narrow(const Tensor& x, int axis, Index start, Index length);

// The transpose of `narrow`: pads `x` with zeros along `axis`, to `shape`.
Tensor slice_backward(const Tensor& x, int axis, Index start, const Shape& shape, AxisOrder order) {
  Tensor result = internal::make_view(zeros(shape, x.dtype()), shape, order);
  copy_range(internal::ensure_layout(x, result.order()), 0, result, start, axis, x.shape()[axis],
             internal::get_axis_extents(result, axis));
  return record({"widen", Keep::nothing}, std::move(result), {x},
                [=](Pullback& p) { p.give(0, narrow(p.grad(), axis, start, p.shape(0)[axis])); });
}

Tensor narrow(const Tensor& x, int axis, Index start, Index length) {
  if (is_tracing())
    return trace_op("slice", {x}, {axis, start, start + length}, [&] { return narrow(x, axis, start, length); });
  const internal::AxisExtents sizes = internal::get_axis_extents(x, axis);
  const Shape shape = x.shape().with(axis, length);
  Tensor result = sizes.outer == 1 ? internal::make_view(x, shape, x.order(), start * sizes.inner)
                                   : Tensor::empty(shape, x.dtype(), x.order());
  if (sizes.outer != 1) {
    copy_range(x, start, result, 0, axis, length, sizes);
    result = internal::mark_read_only_copy(std::move(result));
  }
  return record({"slice", Keep::nothing}, std::move(result), {x}, [=, order = x.order()](Pullback& p) {
    // Adding into the range in place keeps a loop over the slices of one tensor linear in time.
    Tensor total = p.grad().requires_grad() ? Tensor{} : detail::BackwardPass::take_accumulated_gradient(p, 0);
    if (!total.defined()) return p.give(0, slice_backward(p.grad(), axis, start, p.shape(0), order));
    const Tensor sum = narrow(total, axis, start, length) + p.grad();
    copy_range(internal::ensure_layout(sum, total.order()), 0, total, start, axis, length,
               internal::get_axis_extents(total, axis));
    p.give(0, std::move(total));
  });
}

}  // namespace

Tensor slice(Tensor x, Index axis, Index start, Index stop, Index step) {
  const int resolved_axis = x.shape().axis(axis, "slice");
  require(step > 0, "slice: step must be positive, got {}", step);
  const Index size = x.shape()[resolved_axis];
  const auto clamp_bound = [size](Index bound) { return std::clamp<Index>(bound < 0 ? bound + size : bound, 0, size); };
  const Index first = clamp_bound(start);
  const Index last = std::max(first, clamp_bound(stop));
  const Tensor source = std::move(x);
  return step == 1 ? narrow(source, resolved_axis, first, last - first)
                   : internal::mark_read_only_copy(index_select(source, resolved_axis, arange(first, last, step)));
}

Tensor select(Tensor x, Index axis, Index index) {
  const int resolved_axis = x.shape().axis(axis, "select");
  const Index size = x.shape()[resolved_axis];
  require(index >= -size && index < size, "select: index {} is out of range for axis {} of shape {}", index, axis,
          x.shape());
  const Tensor source = std::move(x);
  return squeeze(narrow(source, resolved_axis, index < 0 ? index + size : index, 1), resolved_axis);
}

Tensors chunk(const Tensor& x, Index count, Index axis) {
  const int resolved_axis = x.shape().axis(axis, "chunk");
  const Index size = x.shape()[resolved_axis];
  require(count > 0 && size % count == 0, "chunk: axis {} of shape {} is not divisible into {} chunks", axis, x.shape(),
          count);
  Tensors parts;
  for (Index part = 0; part < count; ++part)
    parts.push_back(narrow(x, resolved_axis, part * (size / count), size / count));
  return parts;
}

Tensor cat(const Tensors& parts, Index axis) {
  require(!parts.empty(), "cat: expected at least one tensor");
  const Tensor& first = parts[0];
  const int resolved_axis = first.shape().axis(axis, "cat");
  Shape shape = first.shape().with(resolved_axis, 0);
  for (const Tensor& part : parts) {
    require(part.rank() == first.rank() && part.shape().with(resolved_axis, shape[resolved_axis]) == shape &&
                part.dtype() == first.dtype(),
            "cat: cannot concatenate {} {} and {} {} along axis {}", first.dtype(), first.shape(), part.dtype(),
            part.shape(), axis);
    shape[resolved_axis] += part.shape()[resolved_axis];
  }
  const PooledVector<Input> inputs(parts.begin(), parts.end());
  if (is_tracing()) return trace_op("cat", inputs, {resolved_axis}, [&] { return cat(parts, axis); });
  Tensor result = Tensor::empty(shape, first.dtype(), first.order());
  Index start = 0;
  for (const Tensor& part : parts) {
    copy_range(internal::ensure_layout(part, result.order()), 0, result, start, resolved_axis,
               part.shape()[resolved_axis], internal::get_axis_extents(result, resolved_axis));
    start += part.shape()[resolved_axis];
  }
  return record({"cat", Keep::nothing}, std::move(result), inputs,
                [resolved_axis, count = std::ssize(parts)](Pullback& p) {
                  Index offset = 0;
                  for (int input = 0; input < count; offset += p.shape(input++)[resolved_axis]) {
                    if (p.needs(input))
                      p.give(input, narrow(p.grad(), resolved_axis, offset, p.shape(input)[resolved_axis]));
                  }
                });
}

Tensor stack(const Tensors& parts, Index axis) {
  require(!parts.empty(), "stack: expected at least one tensor");
  Tensors expanded;
  expanded.reserve(parts.size());
  for (const Tensor& part : parts) {
    require(part.shape() == parts[0].shape(), "stack: expected equal shapes, got {} and {}", parts[0].shape(),
            part.shape());
    expanded.push_back(unsqueeze(part, axis));
  }
  return cat(expanded, axis);
}

}  // namespace luge

#include "autograd/tensor_internal.hpp"

#include <algorithm>
#include <limits>

#include "autograd/elementwise.hpp"
#include "kernels/reduce.hpp"

namespace luge {
namespace {

using Access = detail::TensorAccess;

// Axes of size 1 do not affect the layout, so many orders are equivalent to row-major.
AxisOrder simplify_order(const Shape& shape, AxisOrder order) {
  if (order == AxisOrder{}) return order;
  int previous = -1;
  for (int index = 0; index < shape.rank(); ++index) {
    if (shape[order[index]] == 1) continue;
    if (order[index] < previous) return order;
    previous = order[index];
  }
  return {};
}

// `detach` without its copy of the node's handle, which costs two atomic operations.
Tensor share_elements(const Tensor& x) {
  internal::require_defined(x);
  Tensor result;
  Access::set_metadata(result, x.shape(), x.dtype(), x.order(), Access::bytes(x));
  Access::storage(result) = Access::storage(x);
  Access::trace_id(result) = Access::trace_id(x);
  return result;
}

template <class To, class From>
void require_representable(const Tensor& x) {
  const From* values = x.data<From>();
  constexpr From safe_bound = std::same_as<To, Index> ? 0x1p62 : 255;
  if (kernels::Reduce<From>::all_within(values, x.numel(), std::same_as<To, Index> ? -safe_bound : 0, safe_bound))
    return;
  const auto is_representable = [](From value) {
    const auto wide = static_cast<double>(value);
    return std::same_as<To, Index> ? wide >= -0x1p63 && wide < 0x1p63 : wide > -1 && wide < 256;
  };
  const From* out_of_range = std::find_if_not(values, values + x.numel(), is_representable);
  if (out_of_range != values + x.numel()) fail("cast: {} does not fit in {}", *out_of_range, dtype_of<To>);
}

}  // namespace

Tensor Tensor::empty(const Shape& shape, DType dtype, AxisOrder order) {
  const std::size_t block_bytes = sizeof(detail::Storage) + checked_bytes(shape, size_of(dtype));
  Tensor result;
  auto* storage = new (pool_allocate(block_bytes)) detail::Storage{.block_bytes = block_bytes};
  result.storage_ = detail::Shared(storage);
  Access::set_metadata(result, shape, dtype, simplify_order(shape, order), reinterpret_cast<std::byte*>(storage + 1));
  return result;
}

namespace internal {

Tensor make_view(const Tensor& x, const Shape& shape, AxisOrder order, Index offset) {
  Tensor result;
  Access::set_metadata(result, shape, x.dtype(), simplify_order(shape, order),
                       get_bytes(x) + offset * size_of(x.dtype()));
  Access::storage(result) = Access::storage(x);
  return result;
}

Tensor permute_view(const Tensor& x, const Axes& axes) {
  Shape shape = x.shape();
  AxisOrder new_axis_indices;
  for (int axis = 0; axis < x.rank(); ++axis) {
    shape[axis] = x.shape()[static_cast<int>(axes[axis])];
    new_axis_indices.axes[axes[axis]] = axis;
  }
  AxisOrder order;
  for (int index = 0; index < x.rank(); ++index) order.axes[index] = new_axis_indices[x.order()[index]];
  return make_view(x, shape, order);
}

kernels::StridedLayout get_broadcast_layout(const Tensor& x, const Shape& shape, AxisOrder order) {
  const Shape strides = strides_of(x.shape(), x.order());
  kernels::StridedLayout layout;
  for (int index = 0; index < shape.rank(); ++index) {
    const int source_axis = order[index] - (shape.rank() - x.rank());
    layout.push_back(shape[order[index]], source_axis < 0 || x.shape()[source_axis] == 1 ? 0 : strides[source_axis]);
  }
  return layout;
}

Tensor make_copy(const Tensor& x, const Shape& shape, AxisOrder order) {
  Tensor result = Tensor::empty(shape, x.dtype(), order);
  kernels::copy_strided(get_bytes(x), get_broadcast_layout(x, shape, order), size_of(x.dtype()), get_bytes(result));
  return result;
}

Tensor ensure_layout(const Tensor& x, AxisOrder order) {
  if (x.order() == order) return share_elements(x);
  const Shape strides = get_broadcast_layout(x, x.shape(), order).strides;
  return strides.rank() == 0 || strides == Shape{1} ? make_view(x, x.shape(), order) : make_copy(x, x.shape(), order);
}

Tensor convert_dtype(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return share_elements(x);
  return dispatch_any(x.dtype(), [&]<class From>(From) {
    return dispatch_any(dtype, [&]<class To>(To) {
      if constexpr (std::integral<To> && !std::same_as<To, bool> && sizeof(From) > 1)
        require_representable<To, From>(x);
      return map<From>("cast", [](From value) { return static_cast<To>(value); }, x);
    });
  });
}

AxisExtents get_axis_extents(const Tensor& x, int axis) {
  AxisExtents extents{.length = x.shape()[axis]};
  Index* extent = &extents.outer;
  for (int index = 0; index < x.rank(); ++index) {
    if (x.order()[index] == axis) {
      extent = &extents.inner;
    } else {
      *extent *= x.shape()[x.order()[index]];
    }
  }
  return extents;
}

AxisOrder make_innermost_order(int axis, int rank) {
  AxisOrder order;
  std::rotate(order.axes.begin() + axis, order.axes.begin() + axis + 1, order.axes.begin() + rank);
  return order;
}

}  // namespace internal
}  // namespace luge

// Unrecorded views and copies, from which ops are built.
#pragma once

#include <string_view>

#include <luge/autograd/tensor.hpp>

#include "kernels/copy.hpp"

namespace luge {

struct detail::TensorAccess {
  static auto& storage(auto& x) { return x.storage_; }
  static auto& node(auto& x) { return x.node_; }
  static std::byte* bytes(const Tensor& x) { return x.data_; }
  static auto& trace_id(auto& x) { return x.trace_id_; }
  static void notify_host_read(const Tensor& x) { x.notify_host_read(); }

  /// Sets the fields of `target`, an undefined tensor, except its storage and node.
  static void set_metadata(Tensor& target, const Shape& shape, DType dtype, AxisOrder order, std::byte* data) {
    target.shape_ = shape;
    target.dtype_ = dtype;
    target.order_ = order;
    target.data_ = data;
  }
};

namespace internal {

inline void require_defined(const Tensor& x) { require(x.defined(), "the tensor is undefined"); }

/// The elements in memory order. Writes bypass the version counter, so write only to a tensor that is not shared yet.
inline std::byte* get_bytes(const Tensor& x) {
  require_defined(x);
  if (detail::TensorAccess::trace_id(x) != 0) detail::TensorAccess::notify_host_read(x);
  return detail::TensorAccess::bytes(x);
}

inline Index get_byte_count(const Tensor& x) { return x.numel() * size_of(x.dtype()); }

/// The elements as a string of bytes, to compare, hash or write to a file.
inline std::string_view get_byte_view(const Tensor& x) {
  return {reinterpret_cast<const char*>(get_bytes(x)), static_cast<std::size_t>(get_byte_count(x))};
}

/// Changes with each in-place write to the elements, through any handle.
inline std::uint64_t get_version(const Tensor& x) { return detail::TensorAccess::storage(x)->version; }

/// The autograd node, which all handles of a variable share. Null if `x` is not on the tape.
inline detail::Node* get_node(const Tensor& x) { return detail::TensorAccess::node(x).get(); }

/// Whether the elements are in caller-owned memory: see `borrow`.
inline bool is_borrowed(const Tensor& x) { return detail::TensorAccess::storage(x)->borrowed; }

/// Whether `x` is the only handle to its storage. If so, the caller may reuse it, so a read-only copy becomes writable.
inline bool is_uniquely_owned(const Tensor& x) {
  const auto& storage = detail::TensorAccess::storage(x);
  if (!storage.unique() || storage->borrowed) return false;
  if (storage->is_read_only_copy) storage->is_read_only_copy = false;
  return true;
}

/// Marks the result of an op that is a view for some layouts and had to copy, so that a write to it throws.
inline Tensor mark_read_only_copy(Tensor copy) {
  detail::TensorAccess::storage(copy)->is_read_only_copy = true;
  return copy;
}

/// For a gradient function: an output buffer with the shape and layout of `x`. In `backward`, a uniquely owned gradient
/// or saved tensor is about to be freed, so this returns `x` itself, which is still in the cache.
Tensor reuse_or_allocate(const Tensor& x);

/// A view of the storage of `x`, starting at element `offset`, with another shape and layout.
Tensor make_view(const Tensor& x, const Shape& shape, AxisOrder order = {}, Index offset = 0);

/// Axis `i` of the result is axis `axes[i]` of `x`. The axes must be valid and not negative.
Tensor permute_view(const Tensor& x, const Axes& axes);

/// The strides at which to read `x`, broadcast to `shape`, to produce elements in `order`.
kernels::StridedLayout get_broadcast_layout(const Tensor& x, const Shape& shape, AxisOrder order);

/// A copy of `x`, broadcast to `shape`.
Tensor make_copy(const Tensor& x, const Shape& shape, AxisOrder order);
/// A copy with the memory layout of `x`.
inline Tensor make_copy(const Tensor& x) { return make_copy(x, x.shape(), x.order()); }

/// `x` in the memory layout `order`. Copies only if the layout differs.
Tensor ensure_layout(const Tensor& x, AxisOrder order = {});

/// `x` converted to `dtype`. Copies only if the dtype differs. Throws for a value outside an integer type's range.
Tensor convert_dtype(const Tensor& x, DType dtype);

/// A tensor's memory layout as [outer, length, inner], where `length` is the size of one axis.
struct AxisExtents {
  Index outer = 1, length = 1, inner = 1;
};
AxisExtents get_axis_extents(const Tensor& x, int axis);

/// Row-major order, except that `axis` is innermost.
AxisOrder make_innermost_order(int axis, int rank);

}  // namespace internal
}  // namespace luge

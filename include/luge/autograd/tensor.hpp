#pragma once

#include <atomic>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include <luge/core/dtype.hpp>
#include <luge/core/memory.hpp>
#include <luge/core/shape.hpp>

namespace luge {

class Tensor;

namespace detail {

/// The header of a pooled block. The elements follow it.
struct alignas(64) Storage {
  std::atomic<int> reference_count{1};
  /// The elements are in read-only memory that the caller of `borrow` owns, and not in this block.
  bool borrowed = false;
  /// The elements are a copied slice or reshape of another tensor, which an in-place write would fail to update.
  bool is_read_only_copy = false;
  std::size_t block_bytes = 0;
  /// Counts in-place writes, so that the tape can detect that a saved tensor has changed.
  std::uint64_t version = 0;

  static void destroy(Storage* storage) noexcept { pool_free(storage, storage->block_bytes); }
};

/// A node of the autograd graph: a leaf, or one recorded op.
struct Node {
  std::atomic<int> reference_count{1};
  bool is_leaf = true;
  bool is_trainable = true;

  static void destroy(Node* node) noexcept;
};

struct TensorAccess;

}  // namespace detail

/// A handle to a dense n-dimensional array and to its autograd node. Copies share both; `clone` does not.
class Tensor {
 public:
  /// An undefined tensor, which represents an absent value.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  ~Tensor() = default;

  /// Rebinds the handle and writes no elements, so a temporary rejects it: write `select(x, 0, i).assign(row)`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;

  /// A tensor with uninitialized elements.
  static Tensor empty(const Shape& shape, DType dtype = f32, AxisOrder order = {});

  bool defined() const { return static_cast<bool>(storage_); }
  const Shape& shape() const { return shape_; }
  int rank() const { return shape_.rank(); }
  Index numel() const { return shape_.numel(); }
  /// A negative axis counts from the end.
  Index size(Index axis) const { return shape_[shape_.axis(axis, "size")]; }
  DType dtype() const { return dtype_; }
  AxisOrder order() const { return order_; }
  /// Whether the memory layout is row-major. That of a transposed or permuted tensor may not be.
  bool is_contiguous() const { return order_ == AxisOrder{}; }

  /// Whether ops on this tensor are recorded: it is a `variable` that is not frozen, or was computed from one.
  bool requires_grad() const { return node_ && node_->is_trainable; }
  /// Whether this tensor was created by `variable`.
  bool is_variable() const { return node_ && node_->is_leaf; }
  /// Freezes or unfreezes a variable, for all its handles.
  void set_requires_grad(bool required) const;
  /// Whether both are handles to the same variable or autograd node.
  bool is(const Tensor& other) const { return node_ && node_.get() == other.node_.get(); }

  /// The value of a tensor that has one element.
  double item() const;

  /// A copy of the elements in row-major order, converted to T.
  template <Element T>
  std::vector<T> to_vector() const;

  /// The elements in row-major order, with no copy. The tensor must be `contiguous`.
  template <Element T>
  std::span<const T> values() const& {
    require_contiguous();
    return {data<T>(), static_cast<std::size_t>(numel())};
  }

  /// The span of a temporary would dangle: use `to_vector`.
  template <Element T>
  void values() const&& = delete;

  /// The same, for writing. The call counts as an in-place write, so write immediately and do not keep the span.
  template <Element T>
  std::span<T> edit() & {
    require_contiguous();
    return {mutable_data<T>(), static_cast<std::size_t>(numel())};
  }

  /// Overwrites the elements with those of `source`, which has the same shape and dtype. The write is not recorded, so
  /// `source` may be on the tape only if this tensor is a variable.
  void assign(const Tensor& source) &;

  /// The elements in memory order: see `order`.
  template <Element T>
  const T* data() const {
    if (dtype_ != dtype_of<T> || !defined()) throw_access_error(dtype_of<T>);
    if (trace_id_ != 0) notify_host_read();
    return reinterpret_cast<const T*>(data_);
  }

  template <Element T>
  T* mutable_data() & {
    const T* elements = data<T>();
    begin_write();
    return const_cast<T*>(elements);
  }

  /// A temporary accepts a write only if it is a view of another tensor. A write to a copy would be lost, and throws.
  void assign(const Tensor& source) && {
    assign(source);
    require_shared_storage();
  }

  template <Element T>
  std::span<T> edit() && {
    const std::span<T> elements = edit<T>();
    require_shared_storage();
    return elements;
  }

  template <Element T>
  T* mutable_data() && {
    T* elements = mutable_data<T>();
    require_shared_storage();
    return elements;
  }

 private:
  friend detail::TensorAccess;

  [[noreturn]] void throw_access_error(DType expected) const;
  void require_contiguous() const;
  void require_shared_storage() const;
  void begin_write();
  [[gnu::cold]] void notify_host_read() const;

  detail::Shared<detail::Storage> storage_;
  detail::Shared<detail::Node> node_;
  std::byte* data_ = nullptr;
  AxisOrder order_;
  Shape shape_;
  DType dtype_ = f32;
  std::uint32_t trace_id_ = 0;  ///< Nonzero if a `Tracer` or a `ReadProbe` tracks this tensor.
};

using Tensors = std::vector<Tensor>;

/// A tensor that holds a copy of `values`, given in row-major order.
template <Element T>
Tensor tensor(const Shape& shape, std::span<const T> values);

template <Element T>
Tensor tensor(const Shape& shape, std::initializer_list<T> values) {
  return tensor<T>(shape, std::span<const T>(values));
}

template <Element T>
Tensor tensor(const Shape& shape, const std::vector<T>& values) {
  return tensor<T>(shape, std::span<const T>(values));
}

/// A read-only tensor over the caller's row-major `values`, with no copy. They must remain valid and unchanged while
/// the tensor, a view of it, or a graph that was recorded from it is in use.
template <Element T>
Tensor borrow(const Shape& shape, std::span<const T> values);

/// A differentiable leaf with the values of `initial`. It shares no storage with other tensors.
Tensor variable(Tensor initial);

/// A tensor that shares the elements of `x` and has no autograd node.
Tensor detach(Tensor x);

/// The values in nested brackets, with long axes abbreviated. `decimals` sets the number of fractional digits.
std::string to_string(const Tensor& x, int decimals = -1);

}  // namespace luge

/// `{}`, or `{:.3f}` for three decimals.
template <>
struct fmt::formatter<luge::Tensor> {
  int decimals = -1;

  constexpr auto parse(fmt::format_parse_context& context) {
    const char* cursor = context.begin();
    if (cursor == context.end() || *cursor != '.') return cursor;
    decimals = 0;
    for (++cursor; cursor != context.end() && *cursor >= '0' && *cursor <= '9'; ++cursor)
      decimals = decimals * 10 + (*cursor - '0');
    return cursor != context.end() && *cursor == 'f' ? cursor + 1 : cursor;
  }

  auto format(const luge::Tensor& x, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(x, decimals));
  }
};

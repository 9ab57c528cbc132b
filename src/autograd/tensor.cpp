#include <algorithm>
#include <cstring>

#include <luge/autograd/record.hpp>
#include <luge/autograd/tensor.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {
namespace {

void require_value_count(const char* op, const Shape& shape, std::size_t value_count) {
  const Index expected_count = checked_bytes(shape, 1);
  require(static_cast<Index>(value_count) == expected_count, "{}: shape {} needs {} values, got {}", op, shape,
          expected_count, value_count);
}

}  // namespace

void Tensor::set_requires_grad(bool required) const {
  require(is_variable(), "set_requires_grad: only a tensor made by variable() can be frozen or unfrozen");
  node_->is_trainable = required;
}

double Tensor::item() const {
  require(numel() == 1, "item: expected one element, got shape {}", shape_);
  return dispatch_any(dtype_, [&]<class T>(T) { return static_cast<double>(*data<T>()); });
}

template <Element T>
std::vector<T> Tensor::to_vector() const {
  const Tensor row_major = internal::ensure_layout(internal::convert_dtype(*this, dtype_of<T>));
  return std::vector<T>(row_major.data<T>(), row_major.data<T>() + numel());
}

void Tensor::assign(const Tensor& source) & {
  require(source.shape_ == shape_ && source.dtype_ == dtype_, "assign: expected {} {}, got {} {}", dtype_, shape_,
          source.dtype_, source.shape_);
  require(!source.requires_grad() || !is_recording() || node_,
          "assign: the source is on the tape, and its gradient would be lost; assign detach(source), or build the new "
          "tensor with where() or cat()");
  const Tensor ordered = internal::ensure_layout(source, order_);
  std::byte* target = internal::get_bytes(*this);
  begin_write();
  std::memmove(target, internal::get_bytes(ordered), internal::get_byte_count(ordered));
}

void Tensor::throw_access_error(DType expected) const {
  internal::require_defined(*this);
  fail("expected a {} tensor, got {}", expected, dtype_);
}

void Tensor::require_contiguous() const {
  require(is_contiguous(), "the elements of this {} tensor are not in row-major order; use contiguous()", shape_);
}

void Tensor::require_shared_storage() const {
  require(!storage_.unique(),
          "this temporary {} tensor is a copy, so an in-place write would not update its source. Assign to the whole "
          "source a value built with where() or cat(), or store the copy in a variable first",
          shape_);
}

void Tensor::begin_write() {
  require(
      !node_ || node_->is_leaf,
      "a result on the tape cannot be modified in place, since its gradient would be wrong; write to clone(detach(x))");
  require(!storage_->borrowed, "a borrowed tensor is read-only; write to clone(x)");
  require(!storage_->is_read_only_copy,
          "this reshape or slice is a copy, so an in-place write would not update its source. Only a contiguous range "
          "of the outermost axis, or a reshape of a contiguous tensor, is writable; assign to the source a value built "
          "with reshape(), where() or cat(), or write to clone(x)");
  ++storage_->version;
}

template <Element T>
Tensor borrow(const Shape& shape, std::span<const T> values) {
  require_value_count("borrow", shape, values.size());
  Tensor result = Tensor::empty({0});
  detail::TensorAccess::storage(result)->borrowed = true;
  auto* elements = reinterpret_cast<std::byte*>(const_cast<T*>(values.data()));
  detail::TensorAccess::set_metadata(result, shape, dtype_of<T>, {},
                                     values.empty() ? internal::get_bytes(result) : elements);
  return result;
}

template <Element T>
Tensor tensor(const Shape& shape, std::span<const T> values) {
  require_value_count("tensor", shape, values.size());
  Tensor result = Tensor::empty(shape, dtype_of<T>);
  std::ranges::copy(values, result.mutable_data<T>());
  return result;
}

Tensor detach(Tensor x) {
  internal::require_defined(x);
  detail::TensorAccess::node(x) = {};
  return x;
}

template std::vector<float> Tensor::to_vector() const;
template std::vector<double> Tensor::to_vector() const;
template std::vector<Index> Tensor::to_vector() const;
template std::vector<std::uint8_t> Tensor::to_vector() const;
template std::vector<bool> Tensor::to_vector() const;
template Tensor tensor(const Shape&, std::span<const float>);
template Tensor tensor(const Shape&, std::span<const double>);
template Tensor tensor(const Shape&, std::span<const Index>);
template Tensor tensor(const Shape&, std::span<const std::uint8_t>);
template Tensor tensor(const Shape&, std::span<const bool>);
template Tensor borrow(const Shape&, std::span<const float>);
template Tensor borrow(const Shape&, std::span<const double>);
template Tensor borrow(const Shape&, std::span<const Index>);
template Tensor borrow(const Shape&, std::span<const std::uint8_t>);
template Tensor borrow(const Shape&, std::span<const bool>);

}  // namespace luge

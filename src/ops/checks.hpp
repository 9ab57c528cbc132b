#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

inline void require_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  require(a.dtype() == b.dtype(), "{}: cannot mix {} and {}; cast one of them", op, a.dtype(), b.dtype());
}

/// Requires `value` to be undefined, or to have `shape` and the dtype of `reference`.
inline void require_optional(const char* op, const char* name, const Tensor& value, const Shape& shape,
                             const Tensor& reference) {
  if (!value.defined()) return;
  require(value.shape() == shape, "{}: expected {} of shape {}, got {}", op, name, shape, value.shape());
  require_same_dtype(op, reference, value);
}

template <class T>
const T* get_data_or_null(const Tensor& x) {
  return x.defined() ? x.data<T>() : nullptr;
}

}  // namespace luge

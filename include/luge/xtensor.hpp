// Conversions to and from xtensor. Not part of <luge/luge.hpp>, which compiles much faster without it.
#pragma once

#include <vector>

#include <luge/autograd/tensor.hpp>
#include <luge/core/xtensor_headers.hpp>

namespace luge {

/// A copy of any xtensor array, view or expression. Integer types other than uint8 and bool become int64.
template <class Expression>
Tensor from_xtensor(const xt::xexpression<Expression>& expression) {
  using Value = std::remove_cv_t<typename Expression::value_type>;
  static_assert(Element<Value> || std::integral<Value>, "luge holds float, double, integers and bool");
  using T = std::conditional_t<Element<Value>, Value, Index>;
  const auto& source = expression.derived_cast();
  Shape shape;
  for (const auto size : source.shape()) shape.push_back(static_cast<Index>(size));
  Tensor result = Tensor::empty(shape, dtype_of<T>);
  const std::vector<std::size_t> sizes(shape.begin(), shape.end());
  auto target = xt::adapt(result.mutable_data<T>(), static_cast<std::size_t>(shape.numel()), xt::no_ownership(), sizes);
  xt::noalias(target) = source;
  return result;
}

/// A read-only view of the elements of `x`, in any memory layout. It must not outlive `x`.
template <Element T>
auto as_xtensor(const Tensor& x) {
  const Shape strides = strides_of(x.shape(), x.order());
  std::vector<std::ptrdiff_t> view_strides(strides.begin(), strides.end());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.shape()[axis] == 1) view_strides[axis] = 0;  // xtensor's convention for a broadcastable axis
  }
  return xt::adapt(x.data<T>(), static_cast<std::size_t>(x.numel()), xt::no_ownership(),
                   std::vector<std::size_t>(x.shape().begin(), x.shape().end()), std::move(view_strides));
}

/// A view of a temporary would dangle: use `to_xtensor`.
template <Element T>
void as_xtensor(const Tensor&& x) = delete;

/// A copy of `x`.
template <Element T>
xt::xarray<T> to_xtensor(const Tensor& x) {
  return as_xtensor<T>(x);
}

}  // namespace luge

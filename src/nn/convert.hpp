#pragma once

#include <cmath>
#include <span>
#include <string_view>

#include "autograd/tensor_internal.hpp"

namespace luge::nn {

/// Converts the model's tensor `name` to `dtype`. Throws if a finite value would become infinite.
inline Tensor convert_checked(std::string_view name, const Tensor& value, DType dtype) {
  if (value.dtype() == f64 && dtype == f32) {
    for (const double element : std::span(value.data<double>(), value.numel())) {
      require(!std::isfinite(element) || std::isfinite(static_cast<float>(element)),
              "\"{}\" has the value {}, which is not finite in float32", name, element);
    }
  }
  return internal::convert_dtype(value, dtype);
}

}  // namespace luge::nn

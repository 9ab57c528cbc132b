#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>

#include <luge/core/error.hpp>
#include <luge/core/shape.hpp>

namespace luge {

/// The type of a tensor's elements. `i64` holds labels and indices, `u8` stored data, `boolean` masks.
enum class DType : std::uint8_t { f32, f64, i64, u8, boolean };
using enum DType;

template <class T>
concept Element = std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, std::int64_t> ||
                  std::same_as<T, std::uint8_t> || std::same_as<T, bool>;

template <Element T>
inline constexpr DType dtype_of = std::same_as<T, float>          ? f32
                                  : std::same_as<T, double>       ? f64
                                  : std::same_as<T, std::int64_t> ? i64
                                  : std::same_as<T, std::uint8_t> ? u8
                                                                  : boolean;

constexpr bool is_floating(DType dtype) { return dtype == f32 || dtype == f64; }

constexpr Index size_of(DType dtype) { return dtype == f32 ? 4 : dtype == f64 || dtype == i64 ? 8 : 1; }

constexpr std::string_view to_string(DType dtype) {
  constexpr std::array names{"float32", "float64", "int64", "uint8", "bool"};
  return names[static_cast<int>(dtype)];
}

}  // namespace luge

template <>
struct fmt::formatter<luge::DType> : luge::detail::ToStringFormatter {};

namespace luge {

/// Calls `body(T{})` for the listed type that matches `dtype`. If none does, throws an error that names `op`.
template <class T, class... Others, class Body>
decltype(auto) dispatch(DType dtype, const char* op, Body&& body) {
  if constexpr (sizeof...(Others) == 0) {
    require(dtype == dtype_of<T>, "{}: {} tensors are not supported; cast to float32 first", op, dtype);
  } else if (dtype != dtype_of<T>) {
    return dispatch<Others...>(dtype, op, body);
  }
  return body(T{});
}

decltype(auto) dispatch_floating(DType dtype, const char* op, auto&& body) {
  return dispatch<float, double>(dtype, op, body);
}

decltype(auto) dispatch_numeric(DType dtype, const char* op, auto&& body) {
  return dispatch<float, double, Index>(dtype, op, body);
}

decltype(auto) dispatch_any(DType dtype, auto&& body) {
  return dispatch<float, double, Index, std::uint8_t, bool>(dtype, "", body);
}

}  // namespace luge

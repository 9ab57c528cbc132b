// The loop that all element-wise ops share: broadcasting, layouts, threads and SIMD.
#pragma once

#include <array>
#include <span>
#include <utility>

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>

namespace luge::internal {

inline constexpr std::size_t max_operands = 4;

/// Computes `count` consecutive results from as many consecutive elements of each operand.
using FlatKernel = FunctionRef<void(const std::byte* const* operands, std::byte* result, Index count)>;

/// Broadcasts `operands` and runs `kernel` over them. The result has the memory layout of the first operand that has
/// the full shape. A task processes at most `grain` elements.
Tensor map_flat(const char* op, std::span<const Tensor* const> operands, DType result_dtype, FlatKernel kernel,
                Index grain);

/// Applies a scalar function to each element of the operands, whose element types are `In`.
template <class... In, class Function>
Tensor map(const char* op, Function function, const std::same_as<Tensor> auto&... operands) {
  using Out = std::invoke_result_t<Function, In...>;
  // Compilers do not vectorize loads of bool.
  static constexpr auto cast_pointer = []<class T>(const std::byte* bytes, T) {
    return reinterpret_cast<const std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>*>(bytes);
  };
  (static_cast<void>(operands.template data<In>()), ...);  // checks the dtypes
  const auto kernel = [function](const std::byte* const* arrays, std::byte* result, Index count) {
    [&]<std::size_t... I>(std::index_sequence<I...>) {
      [&](Out* out, const auto*... in) {
        vectorized([=] {
#pragma omp simd
          for (Index i = 0; i < count; ++i) out[i] = function(static_cast<In>(in[i])...);
        });
      }(reinterpret_cast<Out*>(result), cast_pointer(arrays[I], In{})...);
    }(std::index_sequence_for<In...>{});
  };
  // A few instructions per vector need a larger grain than an array function to benefit from a second thread.
  constexpr bool has_only_byte_types = ((sizeof(In) == 1) && ... && (sizeof(Out) == 1));
  return map_flat(op, std::array{&operands...}, dtype_of<Out>, kernel, (has_only_byte_types ? 8 : 2) * element_grain);
}

/// The same for operands of one dtype, with a generic function. `Types` are the element types that are allowed.
template <class... Types, class Function>
Tensor map_same(const char* op, Function function, const Tensor& first, const std::same_as<Tensor> auto&... others) {
  return dispatch<Types...>(first.dtype(), op, [&]<class T>(T) {
    return map<T, std::conditional_t<true, T, decltype(others)>...>(op, function, first, others...);
  });
}

Tensor map_floating(const char* op, auto function, const std::same_as<Tensor> auto&... operands) {
  return map_same<float, double>(op, function, operands...);
}

Tensor map_numeric(const char* op, auto function, const std::same_as<Tensor> auto&... operands) {
  return map_same<float, double, Index>(op, function, operands...);
}

/// Applies the array function of `kernels::MathKernels` that `select_function(T{})` returns.
Tensor map_array(const char* op, const Tensor& x, auto select_function, const std::same_as<Tensor> auto&... others) {
  return dispatch_floating(x.dtype(), op, [&]<class T>(T) {
    const auto kernel = [function = select_function(T{})](const std::byte* const* in, std::byte* out, Index count) {
      [&]<std::size_t... I>(std::index_sequence<I...>) {
        function(reinterpret_cast<const T*>(in[I])..., reinterpret_cast<T*>(out), count);
      }(std::make_index_sequence<1 + sizeof...(others)>{});
    };
    return map_flat(op, std::array{&x, &others...}, x.dtype(), kernel, element_grain);
  });
}

}  // namespace luge::internal

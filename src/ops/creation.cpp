#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/creation.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "kernels/math.hpp"

namespace luge {
namespace {

template <class ValueFunction>
Tensor generate(const Shape& shape, ValueFunction compute_value, Index grain = element_grain) {
  using T = std::invoke_result_t<ValueFunction, Index>;
  Tensor result = Tensor::empty(shape, dtype_of<T>);
  parallel_for(result.numel(), grain, [=, values = result.mutable_data<T>()](Index begin, Index end) {
    vectorized([=] {
#pragma omp simd
      for (Index i = begin; i < end; ++i) values[i] = compute_value(i);
    });
  });
  return result;
}

// AVX2 has no conversion from int64. This one is exact below 2^52, and vectorizes.
double convert_index(Index i) { return std::bit_cast<double>(i | std::bit_cast<Index>(0x1p52)) - 0x1p52; }

// The Box-Muller transform maps two uniform samples to two normal samples.
template <class T>
void fill_normal(RandomStream stream, T* values, Index begin, Index end) {
  constexpr Index pair_count = 256;
  const kernels::MathKernels<T>& math = kernels::get_math_kernels<T>();
  for (Index first = begin; first < end; first += 2 * pair_count) {
    const Index count = std::min(2 * pair_count, end - first);
    const Index half = ceil_div(count, 2);
    T radii[pair_count];
    T samples[2 * pair_count];
    vectorized([=, &radii, &samples] {
#pragma omp simd
      for (Index i = 0; i < half; ++i) {
        radii[i] = 1 - stream.uniform<T>(first + 2 * i);
        samples[i] = 2 * std::numbers::pi_v<T> * stream.uniform<T>(first + 2 * i + 1);
      }
      math.log(radii, radii, half);
      math.sin(samples, samples + half, half);
      math.cos(samples, samples, half);
#pragma omp simd
      for (Index i = 0; i < half; ++i) {
        const T radius = std::sqrt(-2 * radii[i]);
        samples[i] *= radius;
        samples[half + i] *= radius;
      }
    });
    std::copy_n(samples, count, values + first);
  }
}

}  // namespace

Tensor full(const Shape& shape, double value, DType dtype) {
  if (is_tracing()) return trace_op("full", {}, {shape, value, dtype}, [&] { return full(shape, value, dtype); });
  const Tensor element = internal::convert_dtype(tensor<double>({}, {value}), dtype);
  return shape.rank() == 0 ? element : internal::make_copy(element, shape, {});
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }

Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor full_like(const Tensor& x, double value) {
  internal::require_defined(x);
  if (is_tracing()) return full(x.shape(), value, x.dtype());
  return internal::make_view(full(x.shape(), value, x.dtype()), x.shape(), x.order());
}

Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }

Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor eye(Index size, DType dtype) {
  if (is_tracing()) return trace_op("eye", {}, {size, dtype}, [&] { return eye(size, dtype); });
  Tensor result = zeros({size, size}, dtype);
  dispatch_any(dtype, [&]<class T>(T) {
    T* values = result.mutable_data<T>();
    for (Index i = 0; i < size; ++i) values[i * (size + 1)] = 1;
  });
  return result;
}

Tensor arange(double start, double stop, double step, DType dtype) {
  const double count = std::ceil((stop - start) / step);
  require(std::isfinite(count) && count >= 0 && count < 0x1p53,
          "arange: invalid range with start {}, stop {} and step {}", start, stop, step);
  if (is_tracing())
    return trace_op("arange", {}, {count, start, step, dtype}, [&] { return arange(start, stop, step, dtype); });
  return internal::convert_dtype(
      generate({static_cast<Index>(count)}, [=](Index i) { return start + convert_index(i) * step; }), dtype);
}

Tensor linspace(double start, double stop, Index count, DType dtype) {
  if (is_tracing())
    return trace_op("linspace", {}, {count, start, stop, dtype}, [&] { return linspace(start, stop, count, dtype); });
  require(count >= 0, "linspace: count must not be negative, got {}", count);
  const double step = count > 1 ? (stop - start) / static_cast<double>(count - 1) : 0;
  const auto compute_value = [=](Index i) { return i > 0 && i == count - 1 ? stop : start + convert_index(i) * step; };
  return internal::convert_dtype(generate({count}, compute_value), dtype);
}

Tensor rand(const Shape& shape, DType dtype) {
  if (is_tracing()) return trace_op("rand", {}, {}, [&] { return rand(shape, dtype); });
  return dispatch_floating(dtype, "rand", [&]<class T>(T) {
    return generate(shape, [stream = next_random_stream()](Index i) { return stream.uniform<T>(i); });
  });
}

Tensor randn(const Shape& shape, DType dtype) {
  if (is_tracing()) return trace_op("randn", {}, {}, [&] { return randn(shape, dtype); });
  return dispatch_floating(dtype, "randn", [&]<class T>(T) {
    Tensor result = Tensor::empty(shape, dtype);
    parallel_for(result.numel(), 4096,
                 [stream = next_random_stream(), values = result.mutable_data<T>()](Index begin, Index end) {
                   fill_normal(stream, values, begin, end);
                 });
    return result;
  });
}

Tensor randint(Index low, Index high, const Shape& shape) {
  if (is_tracing()) return trace_op("randint", {}, {}, [&] { return randint(low, high, shape); });
  Index span = 0;
  require(low < high && !__builtin_sub_overflow(high, low, &span),
          "randint: the range [{}, {}) is empty, or high - low overflows int64", low, high);
  return generate(
      shape, [=, stream = next_random_stream()](Index i) { return low + stream.below(i, span); }, element_grain / 8);
}

Tensor randperm(Index count) {
  if (is_tracing()) return trace_op("randperm", {}, {}, [&] { return randperm(count); });
  require(count >= 0, "randperm: count must not be negative, got {}", count);
  return tensor({count}, next_random_stream().permutation(count));
}

}  // namespace luge

#include <bit>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/optim/average.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {

// Rounding to nearest drops every change below half an ulp, so a float32 average stalls up to 1 / (1 - beta) ulps from
// its limit. Dithered rounding is unbiased. The dither is a low-discrepancy sequence (multiples of the golden ratio)
// indexed by `count`, so the average needs no further state and resumes bitwise identically.
Tensor detail::update_average(const Tensor& average, const Tensor& value, double beta, Index count) {
  if (average.dtype() != f32 || value.dtype() != f32) return beta * average + (1 - beta) * value;
  constexpr int dropped_bits = std::numeric_limits<double>::digits - std::numeric_limits<float>::digits;
  const std::uint64_t dither = static_cast<std::uint64_t>(count) * 0x9E3779B97F4A7C15U >> (64 - dropped_bits);
  const Tensor aligned = internal::ensure_layout(value, average.order());
  Tensor result = Tensor::empty(average.shape(), f32, average.order());
  const float *previous = average.data<float>(), *added = aligned.data<float>();
  float* output = result.mutable_data<float>();
  parallel_for(result.numel(), element_grain, [=](Index begin, Index end) {
    vectorized([=] {
#pragma omp simd
      for (Index i = begin; i < end; ++i) {
        const auto bits = std::bit_cast<std::uint64_t>(beta * previous[i] + (1 - beta) * added[i]);
        output[i] = static_cast<float>(std::bit_cast<double>((bits + dither) >> dropped_bits << dropped_bits));
      }
    });
  });
  return result;
}

}  // namespace luge

// The peak float32 throughput of the threads: multiply-adds whose operands stay in registers.
#include <luge/core/simd.hpp>

#include "timing.hpp"

namespace {

constexpr int iteration_count = 1'000'000;
// Independent accumulators hide the latency of two FMA units. Twelve fit in the registers of AVX2.
constexpr int accumulator_count = 12;

// Explicit vectors, because g++ interchanges plain loops into one serial dependency chain per element.
template <int lane_count>
double measure_gigaflops() {
  using Vector [[gnu::vector_size(lane_count * sizeof(float))]] = float;
  std::vector<float> results(luge::thread_count());
  const double microseconds = measure_microseconds([&] {
    luge::parallel_tasks(std::ssize(results), [&](luge::Index task) {
      luge::vectorized([result = &results[task]] {
        // Distinct initial values, so that the compiler cannot merge accumulators.
        Vector accumulators[accumulator_count];
        for (int i = 0; i < accumulator_count; ++i) accumulators[i] = Vector{} + *result + static_cast<float>(i);
        for (int iteration = 0; iteration < iteration_count; ++iteration) {
#pragma GCC unroll accumulator_count
          for (Vector& accumulator : accumulators) accumulator = accumulator * 0.999F + 0.01F;
        }
        Vector sum{};
        for (const Vector& accumulator : accumulators) sum += accumulator;
        *result = 0;
        for (int lane = 0; lane < lane_count; ++lane) *result += sum[lane];
      });
    });
  });
  return 2.0 * iteration_count * accumulator_count * lane_count * luge::thread_count() / microseconds / 1e3;
}

}  // namespace

int main() {
  const double peak = luge::simd() == luge::Simd::avx512 ? measure_gigaflops<16>()
                      : luge::simd() == luge::Simd::avx2 ? measure_gigaflops<8>()
                                                         : measure_gigaflops<4>();
  fmt::print("{:.0f} GFLOP/s on {} threads\n", peak, luge::thread_count());
}

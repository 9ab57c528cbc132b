#include "optim/vector_ops.hpp"

#include <cmath>
#include <numeric>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/reduce.hpp>

namespace luge::optim {
namespace {

template <class T, class Factor>
void compute_axpby(Tensor& y, Factor y_factor, Factor x_factor, const Tensor& x) {
  parallel_for(y.numel(), element_grain,
               [&, output = y.mutable_data<T>(), input = x.data<T>()](Index begin, Index end) {
                 vectorized([=] {
#pragma omp simd
                   for (Index i = begin; i < end; ++i)
                     output[i] = static_cast<T>(y_factor * output[i] + x_factor * input[i]);
                 });
               });
}

}  // namespace

double dot(const Tensor& a, const Tensor& b) {
  const Index size = a.numel(), chunk_count = ceil_div(size, element_grain);
  const Scratch<double> sums(chunk_count);
  dispatch_floating(a.dtype(), "dot", [&]<class T>(T) {
    parallel_for(chunk_count, 2, [&, x = a.data<T>(), y = b.data<T>()](Index first, Index last) {
      for (Index chunk_index = first; chunk_index < last; ++chunk_index) {
        vectorized([x, y, begin = chunk_index * element_grain, end = std::min(size, (chunk_index + 1) * element_grain),
                    sum = &sums[chunk_index]] {
          // A fixed number of lanes keeps several additions in flight.
          constexpr Index lane_count = 32;
          std::array<double, lane_count> totals{};
          Index i = begin;
          for (; i + lane_count <= end; i += lane_count) {
#pragma omp simd
            for (Index lane = 0; lane < lane_count; ++lane) totals[lane] += double{x[i + lane]} * y[i + lane];
          }
          for (; i < end; ++i) totals[i % lane_count] += double{x[i]} * y[i];
          *sum = std::accumulate(totals.begin(), totals.end(), 0.0);
        });
      }
    });
  });
  return std::accumulate(sums.data(), sums.data() + chunk_count, 0.0);
}

double compute_l2_norm(const Tensor& x) {
  const double sum_of_squares = dot(x, x);
  const bool in_range =
      x.dtype() == f32 || x.numel() == 0 || (sum_of_squares > 1e-280 && std::isfinite(sum_of_squares));
  return in_range ? std::sqrt(sum_of_squares) : norm(x).item();
}

void axpby(Tensor& y, double y_factor, double x_factor, const Tensor& x) {
  const auto fits_float = [](double factor) { return factor == 0 || std::isnormal(static_cast<float>(factor)); };
  if (y.dtype() == f64) {
    compute_axpby<double, double>(y, y_factor, x_factor, x);
  } else if (fits_float(y_factor) && fits_float(x_factor)) {
    compute_axpby<float, float>(y, static_cast<float>(y_factor), static_cast<float>(x_factor), x);
  } else {
    compute_axpby<float, double>(y, y_factor, x_factor, x);
  }
}

}  // namespace luge::optim

#include <algorithm>
#include <cmath>

#include "support/support.hpp"

TEST_CASE("WeightedAverage: a float32 average with beta near 1 matches the float64 average") {
  const Tensor start = linspace(0.6, 1.9, 8);
  for (const double beta : {0.9995, 0.99999}) {
    for (const double drift : {0.0, 1e-8, -2e-5}) {
      WeightedAverage<Tensor> average{{.beta = beta}};
      WeightedAverage<Tensor> expected{{.beta = beta}};
      for (int step = 0; step < 20'000; ++step) {
        const Tensor value = start + drift * step;
        average.add(value);
        expected.add(cast(value, f64));
      }
      CHECK(average.value().dtype() == f32);
      // Unbiased rounding errors accumulate as a random walk over the effective window. Biased errors grow linearly.
      const double update_count = std::min(20'000.0, 0.5 / (1 - beta));
      CHECK(is_close(cast(average.value(), f64), expected.value(), 1.5 * std::sqrt(update_count) * 0x1p-23));
    }
  }
}

TEST_CASE("WeightedAverage: an average restored from raw and count resumes bitwise identically") {
  seed(1);
  WeightedAverage<Tensor> average{{.beta = 0.999}};
  for (int step = 0; step < 5; ++step) average.add(transpose(randn({3, 4})));
  WeightedAverage<Tensor> restored{{.beta = 0.999}, contiguous(average.raw()), average.count()};
  for (int step = 0; step < 5; ++step) {
    const Tensor value = randn({4, 3});
    average.add(value);
    restored.add(value);
  }
  CHECK(is_bitwise_equal(restored.value(), average.value()));
}

#pragma once

#include <luge/core/random.hpp>
#include <luge/core/simd.hpp>

namespace luge::kernels {

/// Applies dropout to elements `first` to `first + size` of an array, on the calling thread. `x` and `y` point to
/// element `first`, and may alias. A dropped element is 0 even if it was infinite.
template <class T>
void apply_dropout(const T* x, T* y, Index first, Index size, double probability, RandomStream stream) {
  const auto threshold = static_cast<float>(probability);
  const auto scale = static_cast<T>(probability < 1 ? 1 / (1 - probability) : 0);
  vectorized([=] {
#pragma omp simd
    for (Index i = 0; i < size; ++i) {
      const T scaled = x[i] * scale;
      y[i] = stream.uniform<float>(first + i) < threshold ? 0 : scaled;
    }
  });
}

}  // namespace luge::kernels

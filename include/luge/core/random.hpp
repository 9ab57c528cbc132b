#pragma once

#include <cstdint>
#include <vector>

#include <luge/core/shape.hpp>

namespace luge {

/// A counter-based random number generator (SplitMix64: Steele, Lea and Flood, 2014).
/// Each number is a function of `key` and `index`, so results do not depend on the partition among threads.
struct RandomStream {
  std::uint64_t key = 0;

  constexpr std::uint64_t bits(std::uint64_t index) const {
    std::uint64_t z = key + (index + 1) * 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
  }

  /// In [0, 1).
  template <std::floating_point T>
  constexpr T uniform(std::uint64_t index) const {
    if constexpr (sizeof(T) == 4) return static_cast<T>(static_cast<std::int32_t>(bits(index) >> 40)) * 0x1p-24F;
    return static_cast<T>(static_cast<std::int64_t>(bits(index) >> 11)) * static_cast<T>(0x1p-53);
  }

  /// In [0, bound).
  constexpr Index below(std::uint64_t index, Index bound) const {
    return static_cast<Index>(bits(index) % static_cast<std::uint64_t>(bound));
  }

  /// An independent stream for each `index`.
  constexpr RandomStream fork(std::uint64_t index) const { return {bits(index)}; }

  /// A random permutation of [0, count).
  std::vector<Index> permutation(Index count) const;
};

/// Seeds all subsequent sampling: initial weights, dropout, the order of samples.
/// The calling thread gets its own RNG state; threads that never call `seed` share another. The default seed is 0.
void seed(std::uint64_t value);

/// Advances this thread's RNG state and returns a new stream. Each random op consumes one.
RandomStream next_random_stream();

/// A thread's RNG state, which can be saved and restored.
struct RandomState {
  std::uint64_t seed = 0;
  std::uint64_t draws = 0;
};

RandomState random_state();
void set_random_state(RandomState state);

}  // namespace luge

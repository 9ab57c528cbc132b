#include <cmath>
#include <map>
#include <thread>

#include "support/support.hpp"

TEST_CASE("RandomStream: matches SplitMix64") {
  CHECK(RandomStream{0}.bits(0) == 0xE220A8397B1DCDAFU);
  CHECK(RandomStream{0}.bits(1) == 0x6E789E6AA1B965F4U);
}

TEST_CASE("seed: reproduces samples in any thread, and set_random_state restores a saved state") {
  seed(5);
  const Tensor first = randn({7});
  const RandomState state = random_state();
  const Tensor second = randn({7});
  CHECK(!is_bitwise_equal(first, second));

  Tensor unseeded;
  Tensor seeded;
  std::thread([&] {
    unseeded = randn({7});
    seed(5);
    seeded = randn({7});
  }).join();
  CHECK(!is_bitwise_equal(unseeded, first));
  CHECK(is_bitwise_equal(seeded, first));
  set_random_state(state);
  CHECK(is_bitwise_equal(randn({7}), second));
}

TEST_CASE("rand, randn and randperm: samples have the moments of their distributions") {
  seed(1);
  constexpr Index count = 400'001;  // bounds are about five standard errors
  for (const DType dtype : {f32, f64}) {
    const Tensor uniform = rand({count}, dtype);
    CHECK(min(uniform).item() >= 0);
    CHECK(max(uniform).item() < 1);
    CHECK(std::abs(mean(uniform).item() - 0.5) < 0.0025);
    CHECK(std::abs(var(uniform).item() - 1.0 / 12) < 0.0006);
    const Tensor normal = randn({count}, dtype);
    CHECK(std::abs(mean(normal).item()) < 0.008);
    CHECK(std::abs(var(normal).item() - 1) < 0.012);
    CHECK(std::abs(mean(pow(normal, 4)).item() - 3) < 0.08);
    for (const Index lag : {1, 256})
      CHECK(std::abs(mean(slice(normal, 0, lag) * slice(normal, 0, 0, -lag)).item()) < 0.008);
  }
  std::map<std::vector<Index>, int> permutation_counts;
  for (int sample = 0; sample < 6000; ++sample) ++permutation_counts[randperm(3).to_vector<Index>()];
  CHECK(permutation_counts.size() == 6);
  for (const auto& entry : permutation_counts) CHECK(std::abs(entry.second - 1000) < 150);
}

// Helpers for the tests that run on every rank.
#pragma once

#include "mpi/collectives.hpp"
#include "train/hooks.hpp"

namespace luge::test {

/// With 64-byte buckets, even these small models have several.
inline const mpi::World world{{.silence_others = false, .bucket_bytes = 64}};

inline bool is_last_rank() { return mpi::rank() == mpi::size() - 1; }

inline nn::Sequential make_network() {
  return nn::Sequential{nn::Linear{5, 16}, nn::Tanh{}, nn::Linear{16, 8}, nn::Tanh{}, nn::Linear{8, 3}};
}

inline Batch make_batch(Index row_count) { return {randn({row_count, 5}), randint(0, 3, {row_count})}; }

/// Whether `local` is bitwise identical to rank 0's.
inline CheckResult is_equal_across_ranks(const StateDict& local) {
  StateDict root = local;
  mpi::broadcast(root);
  return is_bitwise_equal(local, root);
}

/// Checks that `program` returns the same values on all ranks as in a single process, from the same seed.
inline void check_matches_single_process(const std::function<StateDict()>& program, double tolerance = 1e-5) {
  REQUIRE(mpi::size() > 1);
  seed(7);
  const StateDict distributed = program();
  CHECK(is_equal_across_ranks(distributed));
  const mpi::Alone alone;
  seed(7);
  const StateDict expected = program();
  REQUIRE(distributed.size() == expected.size());
  for (std::size_t i = 0; i < distributed.size(); ++i)
    CHECK_MESSAGE(is_close(distributed[i].value, expected[i].value, tolerance), distributed[i].name);
}

}  // namespace luge::test

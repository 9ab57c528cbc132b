#include <latch>

#include "mpi/mpi_support.hpp"

TEST_CASE("parallel_tasks: each task sees its caller's rank, and cannot synchronize with other ranks") {
  run_with_threads(2, [] {
    const auto sum_sizes = [] {
      std::latch started(2);
      std::atomic<int> total = 0;
      parallel_tasks(2, [&, expected = mpi::rank()](Index) {
        started.arrive_and_wait();
        total += mpi::rank() == expected ? mpi::size() : 0;
      });
      return total.load();
    };
    CHECK(sum_sizes() == 2 * mpi::size());
    CHECK_THROWS_ERROR(parallel_tasks(2, [](Index) { mpi::synchronize_ranks("a test"); }), "inside parallel_tasks",
                       "mpi::Alone");
    const mpi::Alone alone;
    CHECK(sum_sizes() == 2);
  });
}

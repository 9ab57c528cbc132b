// These hold for every build of OpenBLAS. LD_LIBRARY_PATH selects another one.
#include <csignal>
#include <fstream>

#include "support/process.hpp"

extern "C" void openblas_set_num_threads(int count);
extern "C" int openblas_get_num_threads();
extern "C" int openblas_get_parallel();

namespace {

// The number of this process's threads that do not block SIGTERM.
int count_signal_receivers() {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/task")) {
    std::ifstream status(entry.path() / "status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("SigBlk:") && (std::stoull(line.substr(7), nullptr, 16) >> (SIGTERM - 1) & 1) == 0) ++count;
    }
  }
  return count;
}

// The inner size is too large for luge's own kernel.
Tensor multiply_with_openblas() {
  seed(1);
  const Tensor left = randn({301, 1100}, f64);
  return matmul(left, randn({1100, 203}, f64));
}

}  // namespace

TEST_CASE("stop_openblas_threads: only the main thread receives signals, before and after a float64 matmul") {
  CHECK(count_signal_receivers() == 1);
  multiply_with_openblas();
  CHECK(count_signal_receivers() == 1);
}

TEST_CASE("OpenBlasScope: results depend on neither thread count, and the host's is restored") {
  CHECK(wait_for_success(run_in_child_process([] {  // setting the count starts OpenBLAS's threads
    set_thread_count(1);
    const Tensor expected = multiply_with_openblas();
    for (const int openblas_count : {1, 3}) {
      openblas_set_num_threads(openblas_count);
      for (const int luge_count : {1, 2}) {
        set_thread_count(luge_count);
        require(static_cast<bool>(is_bitwise_equal(multiply_with_openblas(), expected)),
                "the result differs with {} OpenBLAS threads and {} luge threads", openblas_count, luge_count);
        require(openblas_get_parallel() == 0 || openblas_get_num_threads() == openblas_count,
                "OpenBLAS has {} threads, expected {}", openblas_get_num_threads(), openblas_count);
      }
    }
  })));
}

// luge's only interface to MPI. A call that fails terminates the job.
#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>

namespace luge::mpi::transport {

struct RankInfo {
  int rank = 0;
  int size = 1;
};

/// Returns nullopt if the process has no MPI launcher and the program has not initialized MPI.
/// `before_close` is called once, by `close` or the program's `MPI_Finalize`, while communication is still possible.
std::optional<RankInfo> open(std::optional<int> communicator, void (*before_close)());
void close();

/// Writes each rank's `bytes` bytes at `local` to `all`, in rank order.
void all_gather(const void* local, void* all, int bytes);
void broadcast(void* data, Index bytes, int root);

/// Starts an in-place sum all-reduce of the floating-point vector `values`. All ranks get bitwise identical results.
void start_all_reduce(const Tensor& values) noexcept;
/// All-reduces make progress only inside these two calls.
void advance_all_reduces() noexcept;
void finish_all_reduces() noexcept;

}  // namespace luge::mpi::transport

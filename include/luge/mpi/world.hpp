// Data-parallel training under mpirun. See docs/distributed.md.
#pragma once

#include <memory>
#include <optional>

#include <luge/core/random.hpp>
#include <luge/core/shape.hpp>

namespace luge::mpi {

/// Whether luge was built with MPI. If not, a `World` under mpirun is an error.
bool available();

/// This process's rank, and the number of ranks. They are 0 and 1 without a `World`, on threads other than the one that
/// created it, and under `Alone`. A task of `parallel_tasks` sees the values of its caller.
int rank();
int size();

struct WorldOptions {
  /// Discards the standard output of all ranks except rank 0. Standard error is kept.
  bool silence_others = true;
  /// The all-reduce of a bucket starts once about this many bytes of gradients are ready.
  Index bucket_bytes = Index{1} << 20;
  /// For a program that initializes MPI itself: `MPI_Comm_c2f` of the communicator to train on. By default, all ranks.
  std::optional<int> communicator{};
};

/// While it exists, this thread's Trainers are data-parallel across the ranks: `const mpi::World world;`
/// Every rank must then make the same calls to the Trainer and to `load`; a mismatch throws on all ranks.
/// Without mpirun it does nothing. It initializes and finalizes MPI only if the program has not initialized it.
/// If the program has, its thread level must permit MPI calls on this thread.
class [[nodiscard]] World {
 public:
  explicit World(const WorldOptions& options = {});
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Waits for the other ranks. Those that are in a collective with this one throw.
  ~World();

 private:
  struct SavedProcessState;
  std::unique_ptr<SavedProcessState> saved_state_;
};

/// Single-process mode for the duration of a scope: `if (mpi::rank() == 0) { mpi::Alone alone; }`
/// With several ranks, the destructor restores the RNG state, so that it stays equal on all ranks.
class [[nodiscard]] Alone {
 public:
  Alone();
  Alone(const Alone&) = delete;
  Alone& operator=(const Alone&) = delete;
  ~Alone();

 private:
  int rank_, size_;
  RandomState random_state_ = random_state();
};

}  // namespace luge::mpi

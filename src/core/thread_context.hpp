// The thread-local state that `parallel_tasks` passes on to its tasks.
#pragma once

#include <optional>

#include <luge/core/random.hpp>

namespace luge {

struct ThreadModes {
  bool is_recording = true;   ///< False under `NoGrad`.
  bool is_inferring = false;  ///< True under `nn::Inference`.
  bool is_in_world = false;   ///< True on the thread that made the `mpi::World`, outside `mpi::Alone`.
  bool is_in_task = false;    ///< True in a task of `parallel_tasks`.
};

inline constinit thread_local ThreadModes thread_modes;

/// Empty on a thread that shares the process's default RNG state.
inline constinit thread_local std::optional<RandomState> thread_random_state;

/// The stream that `next_random_stream` returns in `state`.
constexpr RandomStream get_random_stream(RandomState state) {
  return RandomStream{state.seed}.fork(0).fork(state.draws);
}

}  // namespace luge

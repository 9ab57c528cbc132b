#pragma once

#include <luge/core/function_ref.hpp>
#include <luge/core/shape.hpp>

namespace luge {

/// The number of compute threads, including the caller: `LUGE_THREADS`, or by default the number of usable CPUs.
/// Results do not depend on it.
int thread_count();

/// Parallel work that has already started finishes on the previous number of threads.
void set_thread_count(int count);

/// Runs `task(0)` to `task(count - 1)` and waits for them. Each thread starts on its own contiguous partition, so
/// repeated calls reuse the same caches. While the pool is busy, as in a nested call, the caller runs all tasks.
/// A task inherits the caller's modes (`NoGrad`, `nn::Inference`), and has an RNG state that is derived from the
/// caller's and its index, so its result does not depend on the thread that runs it.
void parallel_tasks(Index count, FunctionRef<void(Index)> task);

/// For the duration of a scope, this thread runs its parallel work serially. Results do not change.
class [[nodiscard]] SingleThreaded {
 public:
  SingleThreaded();
  SingleThreaded(const SingleThreaded&) = delete;
  SingleThreaded& operator=(const SingleThreaded&) = delete;
  ~SingleThreaded();

 private:
  bool previous_;
};

/// Partitions `[0, count)` into ranges of at most `grain` items, and calls `body(begin, end)` for each.
/// The ranges depend only on `count` and `grain`, never on the number of threads.
void parallel_for(Index count, Index grain, const auto& body) {
  if (count <= grain) {
    if (count > 0) body(Index{0}, count);
    return;
  }
  // An even number of equal ranges balances the load, and rounding to 64 items prevents false sharing.
  const Index even_size = ceil_div(count, round_up(ceil_div(count, grain), 2));
  const Index size = grain % 64 == 0 ? round_up(even_size, 64) : even_size;
  parallel_tasks(ceil_div(count, size), [&](Index task) {
    const Index begin = task * size;
    body(begin, begin + size < count ? begin + size : count);
  });
}

/// The smallest number of elements for which a cheap op benefits from another thread.
inline constexpr Index element_grain = 16384;

/// From this many elements, both a GEMM with a weight matrix and the optimizer's update of it are multithreaded.
/// If only one of the two were, the matrix would migrate between the threads' caches in each step.
inline constexpr Index shared_matrix_size = 2 * element_grain;

/// The grain for items that each cost as much as `elements` elements.
constexpr Index grain_for(Index elements) { return elements < 1 ? element_grain : ceil_div(element_grain, elements); }

}  // namespace luge

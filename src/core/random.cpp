#include <atomic>
#include <numeric>
#include <utility>

#include <luge/core/random.hpp>

#include "core/thread_context.hpp"

namespace luge {
namespace {

std::atomic<std::uint64_t> shared_seed{0};
std::atomic<std::uint64_t> shared_draws{0};

}  // namespace

std::vector<Index> RandomStream::permutation(Index count) const {
  std::vector<Index> order(count);
  std::ranges::iota(order, 0);
  for (Index last = count - 1; last > 0; --last) std::swap(order[last], order[below(last, last + 1)]);
  return order;
}

void seed(std::uint64_t value) {
  thread_random_state = {.seed = value, .draws = 0};
  shared_seed = ~value;  // other threads must not sample the same numbers as this one
  shared_draws = 0;
}

RandomStream next_random_stream() {
  const RandomState state = thread_random_state ? RandomState{thread_random_state->seed, thread_random_state->draws++}
                                                : RandomState{shared_seed, shared_draws++};
  return get_random_stream(state);
}

RandomState random_state() {
  return thread_random_state ? *thread_random_state : RandomState{shared_seed, shared_draws};
}

void set_random_state(RandomState state) { thread_random_state = state; }

}  // namespace luge

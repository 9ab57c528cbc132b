#include "optim/finite.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <limits>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/math.hpp>

namespace luge::optim {
namespace {

// The largest magnitude whose square is finite.
template <class T>
constexpr T state_limit = sizeof(T) == 4 ? 0x1p63 : 0x1p511;

// The largest magnitude whose square, a second moment, is within `state_limit`.
template <class T>
constexpr T gradient_limit = sizeof(T) == 4 ? 0x1p31 : 0x1p255;

// Magnitudes sort like their bit patterns, with NaN last, so an integer subtraction compares them.
template <class T>
bool is_within(const T* values, Index count, T limit) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  Bits result = 0;
  vectorized([=, output = &result] {
    const auto compute_margin = [=](Index index) {
      return std::bit_cast<Bits>(limit) - (std::bit_cast<Bits>(values[index]) & std::numeric_limits<Bits>::max());
    };
    const Index half = count / 2;  // two loads per iteration hide the latency of the reduction
    Bits margins = count % 2 == 0 ? 0 : compute_margin(count - 1);
    for (Index i = 0; i < half; ++i) margins |= compute_margin(i) | compute_margin(half + i);
    *output = margins;
  });
  return result >= 0;
}

}  // namespace

// The threads synchronize once for all gradients, and each reads the partition that it will read in the update.
bool are_gradients_bounded(const Gradients& gradients, double lr) {
  const auto is_partitioned = [](const Gradients::Entry& entry) {
    return entry.gradient.numel() >= shared_matrix_size;
  };
  const Index task_count = std::ranges::any_of(gradients, is_partitioned) ? thread_count() : 1;
  const double scale = lr > 1 ? 1 / lr : 1;
  std::atomic<bool> is_bounded = true;
  parallel_tasks(task_count, [&](Index task) {
    for (const Gradients::Entry& entry : gradients) {
      const Index size = entry.gradient.numel(), partition_count = is_partitioned(entry) ? task_count : 1;
      if (task >= partition_count) continue;
      const Index begin = partition_count == 1 ? 0 : size * task / partition_count,
                  end = partition_count == 1 ? size : size * (task + 1) / partition_count;
      dispatch_floating(entry.gradient.dtype(), "step", [&]<class T>(T) {
        if (!is_within<T>(entry.gradient.data<T>() + begin, end - begin, gradient_limit<T> * scale)) is_bounded = false;
      });
    }
  });
  return is_bounded;
}

bool is_state_bounded(const Optimizer::State& state) {
  const auto is_bounded = [](const Tensor& tensor) {
    if (!tensor.defined() || !is_floating(tensor.dtype())) return true;
    return tensor.dtype() == f32 ? is_within(tensor.data<float>(), tensor.numel(), state_limit<float>)
                                 : is_within(tensor.data<double>(), tensor.numel(), state_limit<double>);
  };
  return is_bounded(state.weight) && std::ranges::all_of(state.slots, is_bounded);
}

bool is_state_finite(const Optimizer::State& state) {
  const auto is_finite = [](const Tensor& tensor) {
    return !tensor.defined() || !is_floating(tensor.dtype()) || all_finite(tensor);
  };
  return std::ranges::all_of(state.scalars, [](double scalar) { return std::isfinite(scalar); }) &&
         (state.is_bounded || (is_finite(state.weight) && std::ranges::all_of(state.slots, is_finite)));
}

const Parameter* find_non_finite_gradient(const Parameters& parameters, const Gradients& gradients) {
  if (are_gradients_bounded(gradients, 1)) return nullptr;
  const auto found = std::ranges::find_if(parameters, [&](const Parameter& parameter) {
    const Tensor* gradient = gradients.find(parameter.value);
    return gradient != nullptr && !all_finite(*gradient);
  });
  return found == parameters.end() ? nullptr : &*found;
}

}  // namespace luge::optim

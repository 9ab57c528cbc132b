#include "kernels/recurrent.hpp"

#include <algorithm>

#include "kernels/packed.hpp"

namespace luge::kernels {
namespace {

// Samples are independent, so each thread runs a group of them through all time steps without synchronization. A batch
// too small to split is one group, whose GEMMs are parallelized instead.
// Each thread packs its own copy of the weights, which is faster than moving them between caches.
template <class T>
void for_each_group(Index batch, Index steps, const Matrix<T>& weight, Index k, Index columns, const auto& body) {
  const Index max_group_size =
      std::max(grain_for(steps * k * columns / 32), std::clamp<Index>(ceil_div(batch, 2), 8, 32));
  const Index group_count = batch <= max_group_size ? 1 : round_up(ceil_div(batch, max_group_size), 2);
  const Index partition_count = std::min<Index>(group_count, thread_count());
  parallel_tasks(partition_count, [&](Index partition) {
    const PackedMatrices<T> packed(weight, k, columns);
    for (Index group = group_count * partition / partition_count;
         group < group_count * (partition + 1) / partition_count; ++group)
      body(packed, batch * group / group_count, batch * (group + 1) / group_count);
  });
}

}  // namespace

template <class T>
void Recurrence<T>::forward(const SavedActivations& saved, const T* bias, T* state, T* output) const {
  const bool saves_activations = saved.hidden != nullptr, has_cell_state = gates == 4;
  const Index width = gates * size;
  for_each_group<T>(batch, steps, {weight, 1, size}, size, width, [&](const auto& packed, Index begin, Index end) {
    const Scratch<T> hidden_gates_buffer((end - begin) * width), scratch(size);
    const Rows<T> hidden_gates{hidden_gates_buffer.data(), width};
    for (Index iteration = 0; iteration < steps; ++iteration) {
      const Index step = reverse ? steps - 1 - iteration : iteration;
      packed.multiply({state + begin * size, size}, end - begin, hidden_gates, bias, false);
      for (Index sample = begin; sample < end; ++sample) {
        const Index offset = (sample * steps + step) * size;
        T* const hidden = state + sample * size;
        T* const cell_state = hidden + batch * size;
        if (saves_activations) std::copy_n(hidden, size, saved.hidden + offset);
        if (saves_activations && has_cell_state) std::copy_n(cell_state, size, saved.cell_state + offset);
        if (lengths != nullptr && step >= lengths[sample]) {
          std::fill_n(output + offset, size, 0);
          continue;
        }
        T* const intermediate = saves_activations ? saved.intermediate + offset : scratch.data();
        cell.forward({size, saved.gates + offset * gates, hidden_gates[sample - begin], hidden, output + offset,
                      cell_state, intermediate});
        std::copy_n(output + offset, size, hidden);
        if (has_cell_state) std::copy_n(intermediate, size, cell_state);
      }
    }
  });
}

template <class T>
void Recurrence<T>::backward(const SavedActivations& saved, const T* grad_output, T* grad_state,
                             bool needs_initial_gradient, T* grad_input_gates, T* grad_hidden_gates) const {
  const Index width = gates * size;
  for_each_group<T>(batch, steps, {weight, size, 1}, width, size, [&](const auto& packed, Index begin, Index end) {
    for (Index iteration = 0; iteration < steps; ++iteration) {
      const Index step = reverse ? iteration : steps - 1 - iteration;
      for (Index sample = begin; sample < end; ++sample) {
        const Index offset = (sample * steps + step) * size;
        if (lengths != nullptr && step >= lengths[sample]) {
          for (T* grad_gates : {grad_input_gates, grad_hidden_gates})
            std::fill_n(grad_gates + offset * gates, width, 0);
          continue;
        }
        cell.backward({size, saved.gates + offset * gates, saved.hidden + offset, saved.cell_state + offset,
                       saved.intermediate + offset, grad_output + offset, grad_state + sample * size,
                       grad_state + (batch + sample) * size, grad_input_gates + offset * gates,
                       grad_hidden_gates + offset * gates});
      }
      if (iteration + 1 == steps && !needs_initial_gradient) break;
      packed.multiply({grad_hidden_gates + (begin * steps + step) * width, steps * width}, end - begin,
                      {grad_state + begin * size, size}, nullptr, true);
    }
  });
}

template struct Recurrence<float>;
template struct Recurrence<double>;

}  // namespace luge::kernels

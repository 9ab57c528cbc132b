// One direction of one recurrent layer, through all time steps.
#pragma once

#include "kernels/rnn_cell.hpp"

namespace luge::kernels {

/// Arrays over time are row-major [batch, steps, *]. A state is [2, batch, size]: the hidden state, then the cell
/// state, which only the LSTM uses.
template <class T>
struct Recurrence {
  Cell<T> cell;
  Index batch, steps, size, gates;
  bool reverse;
  /// Null if every sample has `steps` steps. Past its length, a sample's state is unchanged and its output is 0.
  const Index* lengths;
  const T* weight;  ///< [gates * size, size]

  /// The values that `forward` saves for `backward` at each step. Without a backward pass, only `gates` is required.
  struct SavedActivations {
    T *gates, *hidden, *cell_state, *intermediate;
  };

  /// Advances `state` from its initial to its final value. On entry, `saved.gates` holds the input's projection onto
  /// each gate. `bias`, which is added to the hidden state's projection, may be null.
  void forward(const SavedActivations& saved, const T* bias, T* state, T* output) const;

  /// Backpropagates `grad_state` from the final state to the initial one, or without `needs_initial_gradient` only as
  /// far as the gate gradients require. `grad_input_gates` and `grad_hidden_gates` may alias.
  void backward(const SavedActivations& saved, const T* grad_output, T* grad_state, bool needs_initial_gradient,
                T* grad_input_gates, T* grad_hidden_gates) const;
};

}  // namespace luge::kernels

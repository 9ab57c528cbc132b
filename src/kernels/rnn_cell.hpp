// The elementwise part of one time step of a recurrent layer for one sample, which follows the GEMMs.
#pragma once

#include <luge/core/shape.hpp>

namespace luge::kernels {

/// Gates are in PyTorch's order, with `size` elements each.
template <class T>
struct CellStep {
  Index size;
  T* gates;               ///< In: the input's projection onto each gate. Out: the values that `backward` needs.
  const T* hidden_gates;  ///< The hidden state's projection onto each gate.
  const T* hidden;
  T* next_hidden;
  const T* cell_state;  ///< The LSTM's cell state.
  T* intermediate;      ///< The LSTM's next cell state, or the GRU's candidate.
};

template <class T>
struct CellGradient {
  Index size;
  const T *gates, *hidden, *cell_state, *intermediate;  ///< Saved by `forward`.
  const T* grad_output;
  T* grad_hidden;        ///< In: for the next state. Out: for this state, only the term that bypasses the gates.
  T* grad_cell_state;    ///< In: for the next state. Out: for this state.
  T* grad_input_gates;   ///< May alias `gates`.
  T* grad_hidden_gates;  ///< Written only if it differs from `grad_input_gates`, as in the GRU.
};

template <class T>
struct Cell {
  void (*forward)(const CellStep<T>& step);
  void (*backward)(const CellGradient<T>& step);
};

template <class T>
struct CellKernels {
  Cell<T> tanh, relu, gru, lstm;
};

template <class T>
const CellKernels<T>& get_cell_kernels();

}  // namespace luge::kernels

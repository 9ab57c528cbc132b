#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

/// `tanh` and `relu` are Elman RNN cells. The gate order and the formulas are PyTorch's.
enum class Cell : std::uint8_t { tanh, relu, gru, lstm };

constexpr Index gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

struct RecurrentWeights {
  Tensor input;         ///< `[gates * size, in]`
  Tensor hidden;        ///< `[gates * size, size]`
  Tensor input_bias{};  ///< `[gates * size]`; both biases or neither
  Tensor hidden_bias{};
};

/// The initial state and the sequence lengths. Each field is optional.
struct RecurrentStart {
  Tensor h{};        ///< The initial hidden state; zeros by default.
  Tensor c{};        ///< The LSTM's initial cell state; zeros by default.
  Tensor lengths{};  ///< int64 `[n]`. Later steps are padding: they change no state, and their output is 0.
};

struct RecurrentResult {
  Tensor output;  ///< The hidden state after each step.
  Tensor h;       ///< The hidden state after each sample's last step.
  Tensor c;       ///< The LSTM's final cell state; undefined for other cells.
};

/// One direction of one layer, over `[n, steps, in]`. States are `[n, size]`, and the output `[n, steps, size]`.
RecurrentResult recurrent(Cell cell, const Tensor& x, const RecurrentWeights& weights, const RecurrentStart& start = {},
                          bool reverse = false);

}  // namespace luge

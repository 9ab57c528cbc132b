#pragma once

#include <luge/nn/module.hpp>
#include <luge/ops/recurrent.hpp>

namespace luge::nn {

struct RecurrentOptions {
  Index layers = 1;
  bool bidirectional = false;
  double dropout = 0;  ///< Dropout probability between layers.
  bool bias = true;
  bool relu = false;  ///< For `RNN` only: uses ReLU instead of tanh.
};

/// Takes batch-first input `[n, steps, in]`. The output is `[n, steps, directions * size]`, and states are
/// `[layers * directions, n, size]`.
///
///     auto [output, h, c] = lstm(x, {.lengths = lengths});
class Recurrent : public Module {
 public:
  RecurrentResult operator()(const Tensor& x, const RecurrentStart& start = {}) const;

  void visit(Visitor& visitor) override;
  std::string settings() const override;

  /// For each layer: the forward direction, then the reverse direction if `bidirectional` is set.
  std::vector<RecurrentWeights> weights;

 protected:
  Recurrent(const char* name, Cell cell, Index in, Index size, const RecurrentOptions& options);

 private:
  Index direction_count() const { return options_.bidirectional ? 2 : 1; }

  const char* name_;
  Cell cell_;
  Index input_size_, hidden_size_;
  RecurrentOptions options_;
};

struct RNN final : Recurrent {
  RNN(Index in, Index size, const RecurrentOptions& options = {})
      : Recurrent("RNN", options.relu ? Cell::relu : Cell::tanh, in, size, options) {}
};

struct GRU final : Recurrent {
  GRU(Index in, Index size, const RecurrentOptions& options = {}) : Recurrent("GRU", Cell::gru, in, size, options) {}
};

struct LSTM final : Recurrent {
  LSTM(Index in, Index size, const RecurrentOptions& options = {}) : Recurrent("LSTM", Cell::lstm, in, size, options) {}
};

}  // namespace luge::nn

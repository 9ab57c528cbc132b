#pragma once

#include <luge/nn/linear.hpp>
#include <luge/nn/recurrent.hpp>

namespace luge::models {

/// Classifies sequences `[n, steps, features]` by an LSTM's final hidden state. An image is a sequence of rows.
class LstmClassifier final : public nn::Layer {
 public:
  LstmClassifier(Index features, Index size, Index classes) : rnn(features, size), head(size, classes) {}

  Tensor forward(const Tensor& x) const override;
  void visit(nn::Visitor& visitor) override;

  nn::LSTM rnn;
  nn::Linear head;
};

}  // namespace luge::models

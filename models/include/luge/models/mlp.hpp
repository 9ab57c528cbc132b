#pragma once

#include <vector>

#include <luge/nn/sequential.hpp>

namespace luge::models {

struct MlpOptions {
  Activation activation = Activation::relu;
  double dropout = 0;  ///< Dropout probability after each hidden layer.
};

/// Linear layers of the given sizes, from input to output: `mlp({784, 256, 10})`. Each sample is flattened first.
nn::Sequential mlp(const std::vector<Index>& sizes, MlpOptions options = {});

}  // namespace luge::models

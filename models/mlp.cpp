#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

namespace luge::models {

nn::Sequential mlp(const std::vector<Index>& sizes, MlpOptions options) {
  require(sizes.size() >= 2, "mlp: sizes must have at least 2 elements (input and output), got {}", sizes.size());
  nn::Sequential model{nn::Flatten{}, nn::Linear{sizes[0], sizes[1]}};
  for (std::size_t i = 2; i < sizes.size(); ++i) {
    if (options.activation == Activation::relu) model.add(nn::ReLU{});
    if (options.activation == Activation::tanh) model.add(nn::Tanh{});
    if (options.activation == Activation::sigmoid) model.add(nn::Sigmoid{});
    if (options.dropout != 0) model.add(nn::Dropout{options.dropout});
    model.add(nn::Linear{sizes[i - 1], sizes[i]});
  }
  return model;
}

}  // namespace luge::models

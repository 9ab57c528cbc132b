// Optimizers on parameters that have several names.
#include <algorithm>

#include "support/support.hpp"

namespace {

// The output layer is tied to the embedding.
nn::Sequential make_tied_model() {
  seed(1);
  nn::Sequential model{nn::Embedding{6, 4}, nn::Linear{4, 4}, nn::Linear{4, 4}, nn::Linear{4, 6}};
  model.at<nn::Linear>(3).weight = model.at<nn::Embedding>(0).weight;
  return model;
}

StateDict train_one_step(const nn::Sequential& model, Optimizer&& optimizer) {
  optimizer.step(model.parameters(), [&] { return cross_entropy(model(arange(6)), 5 - arange(6)); });
  return optimizer.state_dict(model.parameters());
}

// The names of the parameters that Muon orthogonalizes: AdamW keeps a second slot.
std::string list_orthogonalized(const nn::Sequential& model) {
  const StateDict state = train_one_step(model, optim::Muon{});
  std::string names;
  for (const auto& [name, value] : model.parameters()) {
    if (!std::ranges::contains(state, name + ".slot1", &Parameter::name)) names += name + " ";
  }
  return names;
}

}  // namespace

TEST_CASE("ParameterGroup matches a tied parameter under each name, with the role that it has there") {
  const auto train_tied_weight = [](std::vector<ParameterGroup> groups) {
    const nn::Sequential model = make_tied_model();
    train_one_step(model, optim::SGD{{.lr = 0.5}, {.groups = std::move(groups)}});
    return model.parameters()[0].value;
  };
  const Tensor scaled = train_tied_weight({{.match = "0.weight", .lr_scale = 0.25}}), unscaled = train_tied_weight({});
  CHECK_FALSE(is_bitwise_equal(scaled, unscaled));
  CHECK(is_bitwise_equal(train_tied_weight({{.match = "3.weight", .lr_scale = 0.25}}), scaled));
  CHECK(is_bitwise_equal(train_tied_weight({{.role = Role::matrix, .lr_scale = 0.25}}), scaled));
  CHECK(
      is_bitwise_equal(train_tied_weight({{.match = "0", .lr_scale = 0.25}, {.match = "3", .lr_scale = 1}}), unscaled));
  CHECK_THROWS_ERROR(train_tied_weight({{.match = "3", .role = Role::embedding}}), "matches no parameter");
}

TEST_CASE("Muon identifies the output layer among tied parameters") {
  CHECK(list_orthogonalized(make_tied_model()) == "1.weight 2.weight ");

  nn::Sequential shared_hidden{nn::Embedding{6, 6}, nn::Linear{6, 6}, nn::Linear{6, 6}, nn::Linear{6, 6}};
  shared_hidden.at<nn::Linear>(2).weight = shared_hidden.at<nn::Linear>(1).weight;
  CHECK(list_orthogonalized(shared_hidden) == "1.weight ");

  nn::Sequential shared_output{nn::Embedding{6, 6}, nn::Linear{6, 6}, nn::Linear{6, 6}, nn::Linear{6, 6}};
  shared_output.at<nn::Linear>(3).weight = shared_output.at<nn::Linear>(1).weight;
  CHECK(list_orthogonalized(shared_output) == "2.weight ");
}

// Listing, converting and loading a model's tensors, and the errors of its layers.
#include "support/support.hpp"

namespace {

// Counts the tensors that `visit` registers.
struct CountingModule final : nn::Module {
  void visit(nn::Visitor& visitor) override {
    for (std::size_t index = 0; index < weights.size(); ++index)
      visitor.parameter(std::to_string(index), weights[index]);
    visited_count += std::ssize(weights);
  }

  Tensors weights;
  Index visited_count = 0;
};

}  // namespace

TEST_CASE("Module::parameters, to and load_state_dict each visit a tensor once, and keep ties") {
  constexpr Index count = 2000;
  CountingModule model;
  for (Index index = 0; index < count; ++index) model.weights.push_back(variable(full({1}, index)));
  for (Index index = count; index-- > 0;) model.weights.push_back(Tensor(model.weights[index]));
  model.to(f64);
  const Parameters parameters = model.parameters();
  model.load_state_dict(parameters);
  CHECK(model.visited_count == 3 * 2 * count);
  REQUIRE(parameters.size() == count);
  for (const Index index : {Index{0}, count / 2, count - 1}) {
    CHECK(parameters[index].value.item() == index);
    REQUIRE(parameters[index].aliases.size() == 1);
    CHECK(parameters[index].aliases[0].name == std::to_string(2 * count - 1 - index));
    CHECK(parameters[index].aliases[0].is_last_of_role == (index == 0));
  }
}

TEST_CASE("Module::to keeps tied buffers tied") {
  nn::Sequential model{nn::BatchNorm1d{2}, nn::BatchNorm1d{2}};
  model.at<nn::BatchNorm1d>(1).running_mean = model.at<nn::BatchNorm1d>(0).running_mean;
  model.to(f64);
  model.at<nn::BatchNorm1d>(0).running_mean.assign(ones({2}, f64));
  CHECK(is_bitwise_equal(model.at<nn::BatchNorm1d>(1).running_mean, ones({2}, f64)));
}

TEST_CASE("Module::to and load_state_dict reject a float64 value that overflows float32, and change nothing") {
  nn::Linear double_model{2, 2}, float_model{2, 2};
  double_model.to(f64);
  nn::init::constant(double_model.bias, -1e39);
  const StateDict double_snapshot = take_snapshot(double_model), float_snapshot = take_snapshot(float_model);
  CHECK_THROWS_ERROR(float_model.load_state_dict(double_model.state_dict()), "\"bias\"", "not finite in float32");
  CHECK_THROWS_ERROR(double_model.to(f32), "\"bias\"", "not finite in float32");
  CHECK(is_bitwise_equal(take_snapshot(double_model), double_snapshot));
  CHECK(is_bitwise_equal(take_snapshot(float_model), float_snapshot));
}

TEST_CASE("load_state_dict does not require num_batches_tracked, but requires the running statistics") {
  nn::Sequential model{nn::Linear{2, 2}, nn::Sequential{nn::BatchNorm1d{2}}};
  StateDict state = take_snapshot(model);
  std::erase_if(state, [](const Parameter& entry) { return entry.name == "1.0.num_batches_tracked"; });
  CHECK(model.load_state_dict(state).missing.empty());
  std::erase_if(state, [](const Parameter& entry) { return entry.name == "1.0.running_var"; });
  CHECK_THROWS_ERROR(model.load_state_dict(state), "\"1.0.running_var\" is missing");
}

TEST_CASE("load_state_dict can swap two of the model's layers") {
  nn::Sequential model{nn::Linear{2, 2}, nn::Linear{2, 2}};
  const StateDict before = take_snapshot(model);
  const auto swap_layers = [](const std::string& name) { return (name[0] == '0' ? "1" : "0") + name.substr(1); };
  model.load_state_dict(model.state_dict(), {.rename = swap_layers});
  CHECK(is_bitwise_equal(model.at<nn::Linear>(0).weight, before[2].value));
  CHECK(is_bitwise_equal(model.at<nn::Linear>(1).weight, before[0].value));
}

TEST_CASE("Layer: a NonFinite keeps its type when the layer's path is added") {
  const nn::Sequential model{
      nn::Tanh{}, nn::Sequential{nn::Tanh{}, nn::Lambda{[](const Tensor&) -> Tensor { throw NonFinite("overflow"); }}}};
  CHECK_THROWS_WITH_AS(model(ones({1})), doctest::Contains("\"1.1\": overflow"), NonFinite);
}

#include <cmath>

#include "support/support.hpp"

namespace {

struct Residual : nn::Layer {
  nn::Linear up{2, 4};
  nn::Linear down{4, 2, {.bias = false}};

  Tensor forward(const Tensor& x) const override { return x + down(tanh(up(x))); }
  void visit(nn::Visitor& visitor) override {
    visitor.child("up", up);
    visitor.child("down", down);
  }
};

std::string join_names(const Parameters& parameters) {
  std::string joined;
  for (const auto& [name, value] : parameters) joined += name + " ";
  return joined;
}

}  // namespace

TEST_CASE("Module::parameters: names match PyTorch's") {
  const nn::Sequential model{Residual{}, nn::Sequential{nn::ReLU{}, nn::Linear{2, 1}}};
  CHECK(join_names(model.parameters()) == "0.up.weight 0.up.bias 0.down.weight 1.1.weight 1.1.bias ");
  CHECK(join_names(nn::Sequential{nn::Sequential{nn::Linear{2, 1}}}.parameters()) == "0.weight 0.bias ");
  static_assert(!std::is_copy_constructible_v<Residual>);
}

TEST_CASE("Shared: a layer used twice is listed once, has its gradients summed, and is updated once") {
  const auto layer = std::make_shared<nn::Linear>(1, 1, nn::LinearOptions{.bias = false});
  nn::init::constant(layer->weight, 3);
  nn::Sequential model{nn::Shared{layer}, nn::Shared{layer}};
  CHECK(join_names(model.parameters()) == "0.weight ");
  CHECK(join_names(model.state_dict()) == "0.weight 1.weight ");
  optim::SGD{{.lr = 0.25}}.step(model.parameters(), backward(sum(model(ones({1})))));
  CHECK(layer->weight.item() == 1.5);
}

TEST_CASE("Module::to: conversion to float64 preserves values, ties and frozen parameters") {
  nn::Sequential model{nn::Linear{2, 2}, nn::Linear{2, 2}};
  model.at<nn::Linear>(1).weight = model.at<nn::Linear>(0).weight;
  model.at<nn::Linear>(1).bias.set_requires_grad(false);
  const Tensor before = model(ones({2}));
  model.to(f64);
  CHECK(is_close(model(ones({2}, f64)), before));
  CHECK(join_names(model.parameters()) == "0.weight 0.bias 1.bias ");
  CHECK(!model.at<nn::Linear>(1).bias.requires_grad());
}

TEST_CASE("Sequential: fused activations are bitwise identical to unfused ones") {
  const nn::Sequential model{nn::Linear{3, 5}, nn::ReLU{},       nn::Linear{5, 5}, nn::Tanh{},
                             nn::Sigmoid{},    nn::Linear{5, 2}, nn::Sigmoid{}};
  const Tensor x = variable(randn({4, 7, 3}));
  Tensor unfused = x;
  for (Index i = 0; i < model.size(); ++i) unfused = model[i](unfused);
  CHECK(is_bitwise_equal(model(x), unfused));
  CHECK(is_bitwise_equal(backward(sum(model(x)))[x], backward(sum(unfused))[x]));
}

TEST_CASE("Layer: an error names the layer by its path") {
  const nn::Sequential flat{nn::Linear{4, 128}, nn::ReLU{}, nn::Linear{256, 10}};
  CHECK_THROWS_WITH_AS(flat(zeros({64, 4})), "Linear \"2\": expected input [*, 256], got [64, 128]", Error);
  const nn::Sequential nested{nn::Flatten{}, Residual{}};
  CHECK_THROWS_ERROR(nested(zeros({1, 3})), "Linear \"1.up\": expected input [*, 2]");
  CHECK_THROWS_ERROR(nested(zeros({1, 2}, f64)), "Linear \"1.up\"", "float64");
  CHECK_THROWS_ERROR(nn::Linear(0, 3), "Linear", "in must be positive");
  CHECK_THROWS_ERROR(nn::Dropout(1.5), "Dropout", "1.5");
}

TEST_CASE("Dropout: is active only in training mode") {
  nn::Sequential model{nn::Dropout{1}};
  CHECK(model(ones({})).item() == 0);
  {
    const nn::Inference inference;
    CHECK(model(ones({})).item() == 1);
  }
  model.eval();
  CHECK(model(ones({})).item() == 1);
}

TEST_CASE("to_string: the summary lists each module and its parameter count") {
  nn::Sequential model{Residual{}, nn::Dropout{0.5}};
  model.at<Residual>(0).down.freeze();
  CHECK(fmt::format("{}", model) ==
        "Sequential                                 20\n"
        "  0: Residual                              20\n"
        "    0.up: Linear(2, 4)                     12\n"
        "    0.down: Linear(4, 2, no bias)           8\n"
        "  1: Dropout(0.5)\n"
        "20 parameters, 12 trainable");
}

TEST_CASE("init: initializers have the expected variances, and orthogonal returns an orthogonal matrix") {
  seed(1);
  const Tensor weight = variable(zeros({300, 50, 4}));
  const auto has_variance = [&](double expected) {
    return std::abs(mean(square(weight)).item() / expected - 1) < 0.03;
  };
  nn::init::he_normal(weight);
  CHECK(has_variance(2.0 / 200));
  nn::init::xavier_uniform(weight, 2);
  CHECK(has_variance(8.0 / 1400));
  nn::init::he_uniform(weight);
  CHECK(has_variance(2.0 / 200));
  nn::init::xavier_normal(weight);
  CHECK(has_variance(2.0 / 1400));

  const Tensor tall = zeros({7, 3}, f64), wide = zeros({3, 7});
  nn::init::orthogonal(tall, 2);
  nn::init::orthogonal(wide);
  CHECK(is_close(matmul(transpose(tall), tall), 4 * eye(3), 1e-14));
  CHECK(is_close(matmul(wide, transpose(wide)), eye(3)));
}

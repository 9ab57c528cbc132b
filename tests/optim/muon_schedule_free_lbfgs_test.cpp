// Behavior specific to Muon, Schedule-Free and L-BFGS.
#include "support/support.hpp"

namespace {

/// Returns the names of the parameters whose first Muon update differs from AdamW's.
std::string list_orthogonalized(const Parameters& parameters, optim::MuonOptions options = {}) {
  Gradients gradients;
  for (const auto& [name, value] : parameters) gradients.add(value, 1 + rand(value.shape()));
  options.lr = 1;
  optim::Muon{options}.step(parameters, gradients);
  std::string names;
  for (const auto& [name, value] : parameters) names += is_close(value, full_like(value, -1), 1e-5) ? "" : name;
  return names;
}

nn::Sequential make_network() {
  seed(3);
  return nn::Sequential{nn::Linear{3, 8}, nn::Tanh{}, nn::Linear{8, 1}};
}

}  // namespace

TEST_CASE("Muon: orthogonalizes hidden matrices and kernels, and uses AdamW for the other parameters") {
  const auto make_parameters = [] {
    return Parameters{
        {"e", variable(zeros({9, 4})), Role::embedding}, {"k", variable(zeros({4, 2, 3, 3})), Role::matrix},
        {"n", variable(zeros({4, 4})), Role::norm},      {"h", variable(zeros({6, 4})), Role::matrix},
        {"o", variable(zeros({3, 6})), Role::matrix},    {"b", variable(zeros({3})), Role::bias}};
  };
  CHECK(list_orthogonalized(make_parameters()) == "kh");
  CHECK(list_orthogonalized(make_parameters(),
                            {.hidden = [](const Parameter& parameter) { return parameter.name != "k"; }}) == "enho");
}

TEST_CASE("Muon: a kernel in any memory layout is updated like its flattened matrix") {
  seed(1);
  for (const Index rows : {5, 40}) {
    const Tensor start = randn({rows, 3, 3, 2}, f64);
    const Tensor kernel = variable(permute(start, {0, 3, 1, 2})), matrix = variable(flatten(detach(kernel), 1));
    REQUIRE_FALSE(kernel.is_contiguous());
    optim::Muon muon{{.lr = 0.1, .weight_decay = 0.1}};
    for (int step = 0; step < 3; ++step) {
      const Tensor gradient = randn({rows, 18}, f64);
      muon.step({{"kernel", kernel}, {"matrix", matrix}}, backward(sum(gradient * (flatten(kernel, 1) + matrix))));
    }
    CHECK(is_close(flatten(kernel, 1), matrix, 1e-12));
  }
}

TEST_CASE("Muon: the update of a large matrix matches the Newton-Schulz iteration computed with matmul") {
  seed(1);
  for (const Shape& shape : {Shape{150, 171}, Shape{171, 150}}) {
    const Tensor w = variable(zeros(shape, f64)), gradient = randn(shape, f64);
    optim::Muon{{.lr = 1, .weight_decay = 0, .eps = 1e-30}}.step({{"w", w}}, backward(sum(gradient * w)));
    Tensor x = gradient / norm(gradient);
    for (int iteration = 0; iteration < 5; ++iteration) {
      const Tensor gram = matmul(x, transpose(x));
      x = 3.4445 * x + matmul(-4.7750 * gram + 2.0315 * matmul(gram, gram), x);
    }
    CHECK(is_close(w, -0.2 * std::sqrt(171) * x, 1e-9));
  }
}

TEST_CASE("Muon: the update is invariant to the scale of the gradient") {
  const auto compute_step = [](double scale) {
    const Tensor w = variable(zeros({3, 4}));
    optim::Muon{{.lr = 1}}.step({{"w", w}}, backward(sum(scale * sin(square(reshape(arange(12.0), {3, 4}))) * w)));
    return w;
  };
  CHECK(is_close(compute_step(1e30), compute_step(1), 1e-4));
}

TEST_CASE("ScheduleFree: the model holds the average after Trainer::step, and after a failed step") {
  // With a constant gradient, z decreases by lr per step, and x is the mean of its values: -lr * (t + 1) / 2.
  nn::Linear model{1, 1, {.bias = false}};
  model.weight.assign(zeros({1, 1}));
  struct Mean final : Loss {
    Tensor compute(const Tensor& output, const Tensor&, Reduction) const override { return mean(output); }
  };
  Trainer trainer{model, Mean{}, optim::ScheduleFree{{.lr = 1}}};
  for (int step = 0; step < 9; ++step) trainer.step(ones({1, 1}), ones({1, 1}));
  CHECK(is_close(model.weight, full({1, 1}, -5)));
  CHECK_THROWS_ERROR(trainer.step(full({1, 1}, NAN), ones({1, 1})), "loss");

  const TemporaryDirectory directory;
  save(model, directory / "model");
  CHECK(is_close(io::read_safetensors(directory / "model").tensors[0].value, full({1, 1}, -5)));
}

TEST_CASE("ScheduleFree: continues from weights that were written in place between steps") {
  Parameters parameters{{"w", variable(zeros({}, f64))}};
  Tensor& w = parameters[0].value;
  optim::ScheduleFree optimizer{{.lr = 1}};
  for (int step = 0; step < 9; ++step) {
    if (step == 4) w.assign(detach(w) + 100);
    optimizer.step(parameters, [&] { return 1 * w; });
  }
  CHECK(w.item() == doctest::Approx(95));
}

TEST_CASE("ScheduleFree: warm-up increases the learning rate, and gives early steps less weight") {
  const Tensor w = variable(zeros({}, f64));
  optim::ScheduleFree optimizer{{.lr = 2, .warmup_steps = 2}};
  for (int step = 0; step < 3; ++step) optimizer.step({{"w", w}}, [&] { return 1 * w; });
  CHECK(w.item() == doctest::Approx(-(1 * 1 + 4 * 3 + 4 * 5) / 9.0));
}

TEST_CASE("LBFGS, ScheduleFree: reject precomputed gradients with an error that names step(parameters, loss)") {
  const Tensor w = variable(ones({}));
  CHECK_THROWS_ERROR(optim::LBFGS{}.step({{"w", w}}, backward(w * w)), "LBFGS", "step(parameters, loss)");
  optim::ScheduleFree optimizer;
  optimizer.step({{"w", w}}, backward(w * w));
  CHECK_THROWS_ERROR(optimizer.step({{"w", w}}, backward(w * w)), "ScheduleFree", "step(parameters, loss)");
}

TEST_CASE("LBFGS: each iteration satisfies the strong Wolfe conditions, for any initial step size") {
  seed(1);
  for (const double lr : {1e-6, 0.01, 1.0, 1e3, 1e9}) {
    const Tensor w = variable(randn({6}, f64)), matrix = randn({6, 6}, f64);
    const auto loss = [&] { return sum(exp(matmul(matrix, w)) + square(w) + sin(3 * w)); };
    optim::LBFGS lbfgs{{.lr = lr, .iterations = 1}};
    for (int step = 0; step < 5; ++step) {
      const Tensor before = clone(detach(w)), gradient = backward(loss())[w];
      const double initial_loss = lbfgs.step({{"w", w}}, loss);
      const Tensor displacement = detach(w) - before;
      const double derivative = sum(gradient * displacement).item();
      CHECK(derivative < 0);
      CHECK(loss().item() <= initial_loss + 1e-4 * derivative);
      CHECK(std::abs(sum(backward(loss())[w] * displacement).item()) <= -0.9 * derivative);
    }
  }
}

TEST_CASE("LBFGS: backtracks from points where the loss is undefined") {
  const Tensor w = variable(full({}, 5, f64));
  const auto loss = [&] { return w - log(w); };
  optim::LBFGS{{.lr = 100}}.step({{"w", w}}, loss);
  CHECK(std::abs(w.item() - 1) < 1e-4);

  Tensor(w).assign(full({}, 5, f64));
  CHECK_THROWS_ERROR(optim::LBFGS({.lr = 100, .line_search = false}).step({{"w", w}}, loss), "line search", "lr");
  CHECK_THROWS_AS(optim::LBFGS({.lr = 100, .line_search = false}).step({{"w", w}}, loss), NonFinite);
  CHECK(w.item() == 5);
}

TEST_CASE("LBFGS: minimizes the loss including weight decay, for any lr_scale and clipping") {
  const Parameters parameters{{"a", variable(zeros({3}, f64))}, {"b", variable(zeros({}))}};
  const Tensor &a = parameters[0].value, &b = parameters[1].value, curvature = make_doubles({3}, {1, 3, 9});
  optim::LBFGS lbfgs{{.weight_decay = 1}, {.groups = {{.match = "b", .lr_scale = 0.1}}, .clip_value = 0.5}};
  for (int step = 0; step < 3; ++step)
    lbfgs.step(parameters, [&] { return (sum(curvature * square(a - 1)) + square(cast(b, f64) - 4)) / 2; });
  CHECK(is_close(a, curvature / (curvature + 1), 1e-4));
  CHECK(is_close(b, full({}, 2), 1e-4));
}

TEST_CASE("LBFGS: every evaluation in a step starts from the same RNG state") {
  const Tensor w = variable(zeros({50}, f64));
  seed(5);
  optim::LBFGS{}.step({{"w", w}}, [&] { return sum(square(w - randn({50}, f64))); });
  seed(5);
  CHECK(is_close(w, randn({50}, f64)));

  // With the Trainer: the outputs that the dropout mask keeps reach their targets, and the others get no gradient.
  nn::Sequential model{nn::Linear{1, 50, {.bias = false}}, nn::Dropout{0.5}};
  Tensor& weight = model.at<nn::Linear>(0).weight;
  weight.assign(zeros({50, 1}));
  Trainer{model, loss::MSE{}, optim::LBFGS{}}.step(ones({1, 1}), full({1, 50}, 2));
  CHECK(is_close(weight, cast(weight > 0, f32), 1e-3));
  CHECK(std::abs(sum(weight).item() - 25) < 15);
}

TEST_CASE("LBFGS: fits a network with the Trainer, and continues after a layer is replaced") {
  nn::Sequential model = make_network();
  const Tensor x = randn({40, 3});
  const data::InMemory dataset{x, sin(sum(x, 1, {.keepdim = true}))};
  Trainer trainer{model, loss::MSE{}, optim::LBFGS{}};
  trainer.fit(dataset, {.epochs = 2, .quiet = true});
  model.replace(2, nn::Linear{8, 1});
  trainer.fit(dataset, {.epochs = 15, .quiet = true});
  CHECK(trainer.evaluate(dataset) < 1e-3);
}

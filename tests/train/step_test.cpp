// Loss functions, gradient accumulation, sample weights, and rejected steps.
#include <cmath>

#include "train/hooks.hpp"
#include "train/model_snapshot.hpp"

namespace {

nn::Sequential make_network() {
  seed(5);
  nn::Sequential model{nn::Linear{4, 6}, nn::Tanh{}, nn::Linear{6, 3}};
  model.to(f64);
  return model;
}

// The loss of the second epoch, the evaluated loss, and all weights after two epochs.
Tensor run_training(Objective loss, const Batch& samples, FitOptions options, OptimizerOptions clipping = {}) {
  nn::Sequential model = make_network();
  Trainer trainer{model, std::move(loss), optim::Momentum{{.lr = 0.5}, std::move(clipping)}};
  options.epochs = 2;
  options.quiet = true;
  Tensors results{full({1}, trainer.fit(data::InMemory{samples}, options).back().loss, f64),
                  full({1}, trainer.evaluate(data::InMemory{samples}), f64)};
  for (const auto& [name, value] : model.parameters()) results.push_back(flatten(detach(value)));
  return cat(results);
}

Tensor squared_error(const Tensor& output, const Tensor& target) { return mean(square(output - target)); }
Tensor squared_errors(const Tensor& output, const Tensor& target) { return square(output - target); }

loss::CrossEntropy make_class_weighted_loss() {
  return loss::CrossEntropy{{.weight = make_doubles({3}, {1, 5, 0.25}), .ignore_index = -1}};
}

}  // namespace

TEST_CASE("fit: accumulating four batches of 2 equals one batch of 8") {
  for (const Index count : {9, 10, 13}) {
    seed(count);
    const Tensor x = randn({count, 4}, f64), y = randn({count, 3}, f64), classes = randint(-1, 3, {count});
    const Tensor weights = where(arange(count) < 4, 0, rand({count}, f64) * 1e-3);
    const auto matches_reference = [](const auto& loss, const Batch& samples, const OptimizerOptions& clipping = {}) {
      return is_close(run_training(loss, samples, {.batch_size = 2, .accumulate = 4}, clipping),
                      run_training(loss, samples, {.batch_size = 8}, clipping), 1e-12);
    };
    CHECK(matches_reference(loss::MSE{}, {x, y}));
    CHECK(matches_reference(loss::MSE{}, {x, y}, {.clip_norm = 0.1}));
    CHECK(matches_reference(loss::MSE{}, {x, y, weights}));
    CHECK(matches_reference(squared_error, {x, y}));
    CHECK(matches_reference(make_class_weighted_loss(), {x, classes}));
    CHECK(matches_reference([](const Tensor& a, const Tensor& b) { return make_class_weighted_loss()(a, b); },
                            {x, classes}));
    CHECK(matches_reference(make_class_weighted_loss(), {x, classes, weights}));
    CHECK(matches_reference(make_class_weighted_loss(), {x, full({count}, -1, i64)}));
  }
}

TEST_CASE("fit: accumulating a loss derived from a class-weighted mean requires Outcome::weight") {
  seed(1);
  const Batch samples{randn({6, 4}, f64), make_labels({0, 1, -1, 2, 1, 1})};
  const auto doubled = [](const Tensor& a, const Tensor& b) { return 2 * make_class_weighted_loss()(a, b); };
  CHECK_THROWS_ERROR((run_training(doubled, samples, {.batch_size = 2, .accumulate = 3})), "class weights", "Outcome");

  nn::Sequential full_batch_model = make_network(), accumulated_model = make_network();
  Trainer{full_batch_model, doubled, optim::SGD{}}.fit(data::InMemory{samples}, {.quiet = true});
  const auto weighted_loss = [&](const Batch& batch) {
    return Outcome{.loss = doubled(accumulated_model(batch.input), batch.target),
                   .weight = make_class_weighted_loss().batch_weight(batch.target)};
  };
  Trainer{accumulated_model, weighted_loss, optim::SGD{}}.fit(data::InMemory{samples},
                                                              {.batch_size = 2, .accumulate = 3, .quiet = true});
  CHECK(is_close(accumulated_model(samples.input), full_batch_model(samples.input), 1e-12));
}

TEST_CASE("step: clipping applies to the accumulated gradient") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 1}, {.clip_norm = 3}}};
  const Tensor one = ones({1, 1}, f64);
  // The gradients are -20 and 16: their mean is within the limit, though neither is.
  CHECK(trainer.step(std::vector<Batch>{{one, 10 * one}, {one, -8 * one}}) == 82);
  CHECK(model.weight.item() == 2);
  trainer.step(one, 100 * one);
  CHECK(model.weight.item() == doctest::Approx(5));
}

TEST_CASE("fit: a sample of weight 2 counts as two samples, with every kind of loss") {
  seed(1);
  const Tensor x = randn({4, 4}, f64), numbers = rand({4, 3}, f64), classes = make_labels({0, 1, -1, 2});
  const Tensor weights = make_doubles({4}, {2, 3, 1, 0}), rows = make_labels({0, 0, 1, 1, 1, 2});
  const auto matches_reference = [&](const auto& loss, const Tensor& y, const Tensor& weight) {
    return is_close(run_training(loss, {x, y, weight}, {}),
                    run_training(loss, {index_select(x, 0, rows), index_select(y, 0, rows)}, {}), 1e-12);
  };
  CHECK(matches_reference(loss::MSE{}, numbers, weights));
  CHECK(matches_reference(loss::MSE{}, numbers, unsqueeze(cast(weights, i64), 1)));
  CHECK(matches_reference(loss::BinaryCrossEntropy{}, numbers, weights));
  CHECK(matches_reference(loss::CrossEntropy{}, softmax(numbers), weights));
  CHECK(matches_reference(make_class_weighted_loss(), classes, weights));
  CHECK(matches_reference(squared_errors, numbers, weights));
  CHECK_THROWS_ERROR((run_training(squared_error, {x, numbers, weights}, {})), "weights", "for each sample");
  CHECK_THROWS_ERROR((run_training(loss::MSE{}, {x, numbers, -weights}, {})), "sample weight", "-3");
  CHECK_THROWS_ERROR((run_training(loss::MSE{}, {x, numbers, weights * NAN}, {})), "sample weight", "nan");
  CHECK_THROWS_ERROR((run_training(loss::MSE{}, {x, numbers, ones({4, 2})}, {})), "[4, 2]", "[4, 3]");
}

TEST_CASE("Objective: accepts a function or a lambda") {
  seed(1);
  const Batch samples{randn({5, 4}, f64), randn({5, 3}, f64)};
  const Tensor expected = run_training(loss::MSE{}, samples, {});
  CHECK(is_close(run_training(squared_error, samples, {}), expected, 1e-12));
  CHECK(is_close(run_training([](const Tensor& a, const Tensor& b) { return mean(square(a - b), 1); }, samples, {}),
                 expected, 1e-12));
  CHECK(is_close(run_training(std::make_unique<loss::MSE>(), samples, {}), expected, 0));
  CHECK_THROWS_ERROR((run_training([](const Tensor& a, const Tensor&) { return sum(a, 0); }, samples, {})), "5 samples",
                     "[3]");
}

TEST_CASE("Objective: a model with two inputs and two outputs trains on a function of the Batch") {
  struct TwoBranchModel : nn::Module {
    nn::Linear left = make_scalar_linear(), right = make_scalar_linear();
    nn::Dropout dropout{1};
    void visit(nn::Visitor& visitor) override {
      visitor.child("left", left);
      visitor.child("right", right);
      visitor.child("dropout", dropout);
    }
  } model;
  CHECK_THROWS_ERROR(Trainer(model, loss::MSE{}, optim::SGD{}), "TwoBranchModel", "not a nn::Layer");

  const auto loss = [&](const Batch& batch) {
    const Tensor first = model.left(batch.input), second = model.right(batch.extras[0]);
    return Outcome{.loss = square(first - batch.target) + square(second - batch.extras[1]),
                   .output = model.dropout(first)};
  };
  Trainer trainer{model, loss, optim::SGD{{.lr = 0.3}}};
  const Tensor a = make_doubles({3, 1}, {1, -1, 1}), b = make_doubles({3, 1}, {1, 1, -1});
  const data::InMemory samples{Batch{.input = a, .target = 2 * a, .extras = {b, -3 * b}}};
  trainer.fit(samples, {.epochs = 40, .batch_size = 1, .accumulate = 2, .quiet = true});
  CHECK(model.left.weight.item() == doctest::Approx(2));
  CHECK(model.right.weight.item() == doctest::Approx(-3));

  model.right.eval();
  CHECK(is_close(trainer.predict(samples), 2 * a));
  CHECK(trainer.measure(samples, {{"r2", metrics::r2}}).at("r2") == doctest::Approx(1));
  CHECK((model.dropout.is_training() && !model.right.is_training()));
  CHECK_THROWS_ERROR(trainer.predict(a), "not a nn::Layer");
}

TEST_CASE("Objective: a loss that calls grad needs no targets, and can be evaluated") {
  nn::Linear model = make_scalar_linear();
  const auto derivative_loss = [&](const Batch& batch) {
    const Tensor x = variable(batch.input);
    return mean(square(grad(sum(model(x)), x) - 3));
  };
  Trainer trainer{model, derivative_loss, optim::SGD{{.lr = 0.5}}};
  const data::InMemory points{rand({4, 1}, f64)};
  CHECK(trainer.evaluate(points) == 9);
  trainer.fit(points, {.quiet = true});
  CHECK(model.weight.item() == 3);
}

TEST_CASE("step: the error for a non-finite gradient names the step and the first such parameter") {
  nn::Sequential model{make_scalar_linear(), make_scalar_linear()};
  model[0].freeze();
  const auto sqrt_loss = [](const Tensor& output, const Tensor&) { return sum(sqrt(output)); };
  Trainer trainer{model, sqrt_loss, optim::Adam{}};
  const Tensor one = ones({1, 1}, f64);
  CHECK_THROWS_AS(trainer.step(one, one), NonFinite);
  CHECK_THROWS_ERROR(trainer.step(one, one), "step 1", "loss is 0", "gradient of \"1.weight\"");
  nn::init::constant(model.at<nn::Linear>(1).weight, 1);
  model.at<nn::Linear>(0).weight.edit<double>()[0] = INFINITY;
  CHECK_THROWS_ERROR(trainer.step(one, one), "step 1", "\"0.weight\" itself");
}

TEST_CASE("step: a rejected step leaves weights, buffers, optimizer state and RNG state unchanged") {
  for (const std::string& name : optim::names()) {
    INFO(name);
    const auto train = [&](bool has_invalid_steps) {
      seed(2);
      nn::Sequential model{nn::BatchNorm1d{2}, nn::Linear{2, 8}, nn::Dropout{0.3}, nn::Linear{8, 3}};
      Trainer trainer{model, loss::CrossEntropy{}, optim::make(name)};
      const Batch valid{randn({2, 2}), make_labels({0, 2})};
      for (int round = 0; round < 3; ++round) {
        if (round == 2) model.replace(0, nn::BatchNorm1d{2});
        if (has_invalid_steps) {
          const StateDict before = take_snapshot(model);
          CHECK_THROWS_ERROR(trainer.step(valid.input, make_labels({0, 3})), "label 3");
          CHECK_THROWS_ERROR((trainer.step(std::vector<Batch>{valid, {valid.input * NAN, valid.target}})), "nan");
          CHECK(is_bitwise_equal(model.state_dict(), before));
        }
        trainer.step(valid);
      }
      return take_snapshot(model);
    };
    CHECK(is_bitwise_equal(train(true), train(false)));
  }
}

TEST_CASE("step: a line search uses one dropout mask, and updates the buffers once") {
  nn::Sequential model{RunningMean{}, nn::Linear{2, 1}};
  std::vector<double> random_values;
  const auto noisy_loss = [&](const Tensor& output, const Tensor& target) {
    random_values.push_back(rand({}).item());
    return squared_error(output, target);
  };
  Trainer{model, noisy_loss, optim::LBFGS{}}.step(ones({3, 2}), full({3, 1}, 7));
  REQUIRE(random_values.size() > 1);
  CHECK(random_values == std::vector(random_values.size(), random_values[0]));
  CHECK(model.at<RunningMean>(0).level.item() == 0.5);
}

TEST_CASE("fit: skip_non_finite skips and counts non-finite steps, unless all steps are") {
  const data::InMemory samples{ones({3, 1}, f64), make_doubles({3}, {4, NAN, 4})};
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};
  const EpochRecord record = trainer.fit(samples, {.batch_size = 1, .skip_non_finite = true, .quiet = true}).back();
  CHECK(model.weight.item() == 3);
  CHECK(record.loss == 10);
  CHECK(record.at("skipped_steps") == 1);
  CHECK_THROWS_ERROR((trainer.fit(samples, {.epochs = 2, .skip_non_finite = true, .quiet = true})),
                     "no step of the epoch");
}

TEST_CASE("step: a scalar loss of the Batch that ignores unequal sample weights is an error") {
  nn::Linear model = make_scalar_linear();
  const Batch batch{ones({2, 1}, f64), make_doubles({2, 1}, {1, 3}), make_doubles({2}, {3, 1})};
  const auto compute_losses = [&](const Batch& part) { return flatten(square(model(part.input) - part.target)); };
  CHECK_THROWS_ERROR(
      (Trainer{model, [&](const Batch& part) { return mean(compute_losses(part)); }, optim::SGD{}}.step(batch)),
      "Batch::weight");
  const auto compute_weighted_mean = [&](const Batch& part) {
    return sum(compute_losses(part) * reshape(part.weight, {-1})) / 4;
  };
  CHECK(Trainer{model, compute_weighted_mean, optim::SGD{}}.step(batch) == (3 * 1 + 1 * 9) / 4.0);
}

TEST_CASE("step: a part whose only loss is label smoothing is an error") {
  nn::Linear model{1, 2};
  Trainer trainer{model, loss::CrossEntropy{{.weight = tensor<float>({2}, {0, 1}), .label_smoothing = 0.1}},
                  optim::SGD{}};
  CHECK_THROWS_ERROR(
      (trainer.step(std::vector<Batch>{{ones({1, 1}), make_labels({0})}, {ones({1, 1}), make_labels({1})}})),
      "class weight 0");
}

TEST_CASE("step: a variable that exists only inside the loss needs no listing, in an accumulated step too") {
  nn::Linear model = make_scalar_linear();
  const auto fit_derivative = [&](const Batch& batch) {
    const Tensor x = variable(batch.input);
    return mean(square(grad(sum(model(x)), x) - 1));
  };
  Trainer trainer{model, fit_derivative, optim::SGD{{.lr = 0.25}}};
  trainer.step(std::vector<Batch>(2, Batch{ones({3, 1}, f64)}));
  CHECK(model.weight.item() == doctest::Approx(0.5));
}

TEST_CASE("step: a constant buffer is copied once, and is not written when a step fails") {
  struct Offset final : nn::Layer {
    Tensor forward(const Tensor& x) const override { return x + table; }
    void visit(nn::Visitor& visitor) override { visitor.buffer("table", table); }
    Tensor table = ones({1}, f64);
  };
  nn::Sequential model{Offset{}, make_scalar_linear()};
  BufferSnapshot buffer_snapshot;
  buffer_snapshot.capture(model);
  const Tensor& table = model.at<Offset>(0).table;
  const auto version = internal::get_version(table);
  // This write bypasses the version, so the snapshot holds it only if `capture` copies the buffer again.
  *reinterpret_cast<double*>(internal::get_bytes(table)) = 2;
  buffer_snapshot.invalidate_cache();
  buffer_snapshot.capture(model);
  buffer_snapshot.restore(model);
  CHECK(internal::get_version(table) == version);
  Tensor(table).assign(full({1}, 3, f64));
  buffer_snapshot.restore(model);
  CHECK(table.item() == 1);
}

TEST_CASE("fit: accumulate rejects extras that have no row for each sample") {
  struct SharedExtra final : Dataset {
    Index size() const override { return 4; }
    Batch batch(std::span<const Index> rows) const override {
      return {.input = ones({rows.size(), 1}, f64), .extras = {ones({7})}};
    }
  };
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, [&](const Batch& batch) { return mean(model(batch.input)); }, optim::SGD{}};
  CHECK_THROWS_ERROR((trainer.fit(SharedExtra{}, {.batch_size = 2, .accumulate = 2, .quiet = true})), "accumulate",
                     "[7]");
}

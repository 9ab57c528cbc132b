// Elements of weight 0, and calls of a loss that are ambiguous.
#include <cmath>

#include "train/hooks.hpp"

namespace {

// The evaluated loss, the loss of a step, and the parameters after it. `make_objective` receives the model.
Tensor run_step(const auto& make_objective, const Batch& batch) {
  seed(3);
  nn::Sequential model{nn::Linear{2, 4}, nn::Tanh{}, nn::Linear{4, 3}};
  Trainer trainer{model, make_objective(model), optim::SGD{{.lr = 0.5}}};
  Tensors results{full({1}, trainer.evaluate(data::InMemory{batch})), full({1}, trainer.step(batch))};
  for (const Parameter& parameter : model.parameters()) results.push_back(flatten(detach(parameter.value)));
  return cat(results);
}

auto ignore_model(const auto& objective) {
  return [=](nn::Sequential&) { return objective; };
}

}  // namespace

TEST_CASE("Objective: a sample of weight 0 has no effect, whatever its input and target") {
  seed(1);
  const Tensor x = randn({4, 2}), numbers = rand({4, 3}), classes = make_labels({2, 0, 1, 1});
  const Tensor weight = tensor<float>({4}, {0, 2, 1, 0}), is_masked = unsqueeze(weight == 0, 1);
  const auto check = [&](const auto& make_objective, const Tensor& target, const Tensor& invalid_target) {
    const Tensor expected =
        run_step(make_objective, Batch{x, target, weight}.map([](const Tensor& a) { return slice(a, 0, 1, 3); }));
    REQUIRE(all_finite(expected));
    CHECK(is_close(run_step(make_objective, {x, invalid_target, weight}), expected));
    CHECK(is_close(run_step(make_objective, {where(is_masked, NAN, x), target, weight}), expected));
  };
  check(ignore_model(loss::Huber{}), numbers, where(is_masked, INFINITY, numbers));
  check(ignore_model(loss::BinaryCrossEntropy{}), numbers, where(is_masked, -1, numbers));
  check(ignore_model(loss::CrossEntropy{}), softmax(numbers), where(is_masked, NAN, softmax(numbers)));
  check(ignore_model(loss::CrossEntropy{{.weight = tensor<float>({3}, {1, 2, 3})}}), classes,
        make_labels({-1, 0, 1, 7}));
  check(ignore_model([](const Tensor& a, const Tensor& b) { return square(a - log(b)); }), numbers,
        where(is_masked, 0, numbers));
  const auto make_batch_loss = [](nn::Sequential& model) {
    return [&](const Batch& batch) { return square(model(batch.input) - batch.target); };
  };
  check(make_batch_loss, numbers, where(is_masked, NAN, numbers));
}

TEST_CASE("Objective: an element of weight 0 reaches neither the loss nor its gradient") {
  seed(2);
  const Tensor x = randn({2, 3, 2}), numbers = randn({2, 3, 3}), classes = randint(0, 3, {2, 3});
  const Tensor weight = tensor<float>({2, 3}, {1, 1, 0, 2, 0, 0}), is_masked = unsqueeze(weight == 0, 2);
  const Tensor padded = where(is_masked, NAN, x);
  CHECK(is_close(run_step(ignore_model(loss::L1{}), {padded, where(is_masked, NAN, numbers), weight}),
                 run_step(ignore_model(loss::L1{}), {x, numbers, weight})));
  const auto token_losses = ignore_model(
      [](const Tensor& a, const Tensor& b) { return cross_entropy(transpose(a), b, {.reduction = Reduction::none}); });
  CHECK(is_close(run_step(token_losses, {padded, where(weight == 0, -100, classes), weight}),
                 run_step(token_losses, {x, classes, weight})));

  // The derivative of the square root is infinite at the masked output.
  nn::Linear model = make_scalar_linear();
  nn::init::constant(model.weight, 1);
  Trainer trainer{model, [](const Tensor& a, const Tensor&) { return sqrt(a); }, optim::SGD{{.lr = 0.5}}};
  CHECK(trainer.step({make_doubles({2, 1}, {4, 0}), zeros({2, 1}, f64), make_doubles({2}, {1, 0})}) == 2);
  CHECK(model.weight.item() == 0.5);
  CHECK(trainer.step({full({2, 1}, NAN, f64), full({2, 1}, NAN, f64), zeros({2})}) == 0);
  CHECK(model.weight.item() == 0.5);
  CHECK_THROWS_AS(trainer.step({make_doubles({2, 1}, {NAN, 1}), zeros({2, 1}, f64), make_doubles({2}, {1, 0})}),
                  NonFinite);
}

TEST_CASE("Objective: outputs [n, 1] do not broadcast against targets [n]") {
  nn::Linear model = make_scalar_linear();
  const Tensor x = make_doubles({3, 1}, {1, 2, 3}), y = make_doubles({3}, {2, 4, 6});
  const auto step = [&](Objective objective, const Tensor& target) {
    return Trainer{model, std::move(objective), optim::SGD{}}.step(x, target);
  };
  const auto mean_error = [](const Tensor& a, const Tensor& b) { return mean(abs(2 * a - log(b))); };
  CHECK_THROWS_ERROR(step(mean_error, y), "[3, 1]", "[3]", "reshape");
  CHECK_THROWS_ERROR(Trainer(model, mean_error, optim::SGD{}).evaluate(data::InMemory{x, y}), "reshape");
  CHECK_THROWS_ERROR(step([](const Tensor& a, const Tensor& b) { return square(b - flatten(a)); }, unsqueeze(y, 1)),
                     "reshape");
  CHECK_THROWS_ERROR(step([&](const Batch& batch) { return mean(square(model(batch.input) - batch.target)); }, y),
                     "reshape");

  CHECK_NOTHROW(step([](const Tensor& a, const Tensor& b) { return square(flatten(a) - b); }, y));
  CHECK_NOTHROW(step([](const Tensor& a, const Tensor& b) { return square(a - b); }, eye(3, f64)));
  const auto ranking_loss = [](const Tensor& a, const Tensor& b) {
    return mean(relu(1 - (a - flatten(a)) * sign(unsqueeze(b, 1) - b)));
  };
  CHECK_NOTHROW(step(ranking_loss, y));
}

TEST_CASE("Objective: a loss of logits or log-probabilities rejects probabilities") {
  const auto step = [](auto last_layer, Objective objective, const Tensor& target) {
    seed(1);
    nn::Sequential model{nn::Tanh{}, nn::Sequential{nn::Linear{2, 2}, std::move(last_layer)}};
    return Trainer{model, std::move(objective), optim::SGD{}}.step(randn({8, 2}), target);
  };
  const Tensor classes = zeros({8}, i64), probabilities = full({8, 2}, 0.5);
  CHECK_THROWS_ERROR(step(nn::Sigmoid{}, loss::BinaryCrossEntropy{}, probabilities), "logits", "Sigmoid", "Remove");
  CHECK_THROWS_ERROR(step(nn::Softmax{}, loss::CrossEntropy{}, classes), "logits", "Softmax");
  CHECK_THROWS_ERROR(
      step(nn::Softmax{}, [](const Tensor& a, const Tensor& b) { return cross_entropy(a, b); }, classes), "Softmax");
  CHECK_THROWS_ERROR(step(nn::Softmax{}, loss::KL{}, probabilities), "LogSoftmax");
  CHECK_THROWS_ERROR(step(nn::Flatten{}, loss::NLL{}, classes), "LogSoftmax");
  CHECK_NOTHROW(step(nn::LogSoftmax{}, loss::NLL{}, classes));
  CHECK_NOTHROW(step(nn::Sigmoid{}, loss::MSE{}, probabilities));
  CHECK_NOTHROW(step(nn::Sequential{nn::Sigmoid{}, nn::Linear{2, 2}}, loss::CrossEntropy{}, classes));
}

TEST_CASE("Objective::describe: names the loss and each of its options") {
  CHECK(Objective(loss::MSE{}).describe() == "MSE");
  CHECK(Objective(loss::Huber{0.5}).describe() == "Huber(delta 0.5)");
  CHECK(Objective(loss::NLL{{.weight = make_doubles({2}, {1, 3}), .ignore_index = -1, .label_smoothing = 0.1}})
            .describe() == "NLL(label_smoothing 0.1, ignore_index -1, weight [1, 3])");
  CHECK(Objective(loss::CrossEntropy{{.weight = ones({50})}}).describe() !=
        Objective(loss::CrossEntropy{{.weight = where(arange(50) == 20, 2.0, ones({50}))}}).describe());
  CHECK(Objective([](const Batch& batch) { return batch.input; }).describe() == "a function of the Batch");
}

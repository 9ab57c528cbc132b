// Evaluation batch by batch: metrics, batch sizes, the tape and class labels.
#include <cmath>

#include "train/hooks.hpp"

namespace {

using doctest::Approx;

struct FunctionDataset final : Dataset {
  FunctionDataset(Index count, std::function<Batch(const Tensor& rows)> function, std::vector<std::string> classes = {})
      : sample_count(count), make_batch(std::move(function)), names(std::move(classes)) {}

  Index size() const override { return sample_count; }
  Batch batch(std::span<const Index> rows) const override { return make_batch(tensor({rows.size()}, rows)); }
  const std::vector<std::string>& class_names() const override { return names; }

  Index sample_count;
  std::function<Batch(const Tensor&)> make_batch;
  std::vector<std::string> names;
};

// Returns its input, and appends the size of each batch to `sizes`.
nn::Lambda make_size_recorder(std::vector<Index>& sizes) {
  return nn::Lambda{[&](const Tensor& x) {
    sizes.push_back(x.size(0));
    return x;
  }};
}

// The metric of a model whose outputs are its inputs.
double evaluate_identity(const Dataset& dataset, const Metric& metric, Objective objective = loss::MSE{},
                         Index batch_size = 2) {
  nn::Sequential model;
  Trainer trainer{model, std::move(objective), optim::SGD{}};
  trainer.set_evaluation_batch_size(batch_size);
  return trainer.evaluate(dataset, metric);
}

}  // namespace

TEST_CASE("Metric: every built-in metric streams, and does not depend on the batch size") {
  seed(1);
  const Tensor output = randn({11, 4, 3}, f64), weight = where(arange(11) < 3, 0, rand({11}, f64));
  const auto check = [&](const Metric& metric, const Tensor& target) {
    CHECK(metric.get_streaming() != nullptr);
    for (const Index batch_size : {1, 3, 11}) {
      CHECK(evaluate_identity(data::InMemory{Batch{output, target, weight}}, metric, loss::MSE{}, batch_size) ==
            Approx(metric(output, target, weight)).epsilon(1e-12));
    }
  };
  for (const Metric& metric :
       std::initializer_list<Metric>{metrics::accuracy, metrics::top_k(2), metrics::precision, metrics::recall,
                                     metrics::f1, metrics::ignoring(1, metrics::f1)})
    check(metric, randint(0, 4, {11, 3}));
  for (const auto metric : {metrics::mae, metrics::rmse, metrics::r2}) check(metric, randn({11, 4, 3}, f64));
}

TEST_CASE("metrics::r2: merging batches neither cancels nor disturbs a constant target") {
  const Tensor output = make_doubles({4}, {2.5, 0, 2, 8}) + 1e9, target = make_doubles({4}, {3, -0.5, 2, 7}) + 1e9;
  CHECK(evaluate_identity(data::InMemory{output, target}, metrics::r2) == Approx(1 - 1.5 / 29.1875));
  CHECK(evaluate_identity(data::InMemory{full({7}, 0.2), full({7}, 0.1)}, metrics::r2) == 0);
}

TEST_CASE("Trainer::measure: batches of different lengths score as one padded batch with a mask") {
  seed(2);
  const Tensor output = randn({6, 2, 5}, f64), target = randn({6, 2, 5}, f64);
  const Tensor lengths = make_labels({1, 1, 5, 3, 2, 3});
  const Tensor mask = broadcast_to(cast(arange(5) < reshape(lengths, {6, 1, 1}), f64), {6, 2, 5});
  const FunctionDataset sequences{6, [&](const Tensor& rows) {
                                    const auto length = static_cast<Index>(max(index_select(lengths, 0, rows)).item());
                                    return Batch{output, target, mask}.map(
                                        [&](const Tensor& x) { return slice(index_select(x, 0, rows), 2, 0, length); });
                                  }};
  nn::Sequential model;
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.set_evaluation_batch_size(2);
  const Scores scores = trainer.measure(sequences, {{"rmse", metrics::rmse}, {"r2", metrics::r2}});
  const double mse = (sum(square(output - target) * mask) / sum(mask)).item();
  CHECK(scores.at("loss") == Approx(mse));
  CHECK(scores.at("rmse") == Approx(std::sqrt(mse)));
  CHECK(scores.at("r2") == Approx(metrics::r2(output, target, mask)));
  CHECK_THROWS_ERROR(trainer.predict(sequences), "[2, 2, 1]", "[2, 2, 5]", "Pad");
  CHECK(Trainer(model, loss::MSE{}, optim::SGD{}).predict(sequences).shape() == output.shape());
}

TEST_CASE("Metric: a function receives copies of the whole set, and a Streaming metric each batch") {
  Tensor buffer = zeros({2});
  const FunctionDataset reusing{6, [&](const Tensor& rows) {
                                  buffer.assign(cast(rows, f32));
                                  return Batch{buffer, buffer, buffer};
                                }};
  const auto sum_cubes = [](const Tensor& output, const Tensor& target, const Tensor& weight) {
    return sum(output * target * weight).item();
  };
  CHECK(evaluate_identity(reusing, sum_cubes) == 225);
  const metrics::Streaming smallest{
      .summarize = [](const Tensor& output, const Tensor&, const Tensor&) { return output; },
      .finish = [](const Tensor& summary) { return sum(summary).item(); },
      .merge = [](const Tensor& a, const Tensor& b) { return minimum(a, b); }};
  CHECK(evaluate_identity(reusing, smallest) == 1);
  CHECK_THROWS_ERROR(Metric(metrics::Streaming{}), "summarize");
}

TEST_CASE("Trainer::evaluate: the memory of f1 does not grow with the sample count") {
  nn::Sequential model{nn::Linear{2, 50'000}};
  Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{}};
  trainer.set_evaluation_batch_size(2);
  const auto count_pooled_bytes = [&](Index sample_count) {
    release_memory();
    trainer.evaluate(data::InMemory{zeros({sample_count, 2}), arange(sample_count)}, metrics::f1);
    return memory_stats().idle_bytes;
  };
  const std::size_t small = count_pooled_bytes(8);
  CHECK(count_pooled_bytes(64) < small + 50'000);
}

TEST_CASE("metrics::accuracy: the threshold of a sigmoid's output is 0.5, however the model applies it") {
  const data::InMemory dataset{tensor<float>({4, 1}, {-2, -1, 1, 2}), tensor<float>({4, 1}, {0, 1, 1, 1})};
  const auto check = [&](nn::Sequential model) {
    for (Parameter& parameter : model.parameters()) nn::init::constant(parameter.value, 1);
    Trainer trainer{model, loss::MSE{}, optim::SGD{}};
    const auto error_rate = [](const Tensor& a, const Tensor& b) { return 1 - metrics::accuracy(a, b); };
    const auto shifted = [](const Tensor& a, const Tensor& b) { return metrics::accuracy(a - 0.5, b); };
    const Scores scores =
        trainer.measure(dataset, {{"recall", metrics::recall}, {"error", error_rate}, {"shifted", shifted}});
    CHECK(scores.at("recall") == Approx(2.0 / 3));
    CHECK(scores.at("error") == 0.25);
    CHECK(scores.at("shifted") == 0.75);
    CHECK(is_bitwise_equal(trainer.confusion_matrix(dataset), make_doubles({2, 2}, {1, 0, 1, 2})));
  };
  const auto make_linear = [] { return nn::Linear{1, 1, {.bias = false}}; };
  check(nn::Sequential{make_linear(), nn::Sigmoid{}, nn::Flatten{}});
  check(nn::Sequential{make_linear(), nn::Sequential{nn::Dropout{}, nn::Sigmoid{}}});
  check(nn::Sequential{nn::Lambda{[](const Tensor& x) { return sigmoid(x); }}});
}

TEST_CASE("metrics: the loss decides what targets of the logits' shape mean, and which label is ignored") {
  const Tensor logits = make_doubles({3, 2}, {2, 1, -1, 1, 3, -2});
  const data::InMemory multi_label{logits, make_doubles({3, 2}, {1, 1, 0, 0, 1, 0})};
  CHECK(evaluate_identity(multi_label, metrics::accuracy, loss::BinaryCrossEntropy{}) == Approx(5.0 / 6));
  CHECK(evaluate_identity(multi_label, metrics::precision, loss::BinaryCrossEntropy{}) == 0.75);
  CHECK_THROWS_ERROR(evaluate_identity(multi_label, metrics::top_k(1), loss::BinaryCrossEntropy{}), "binary labels");
  CHECK_THROWS_ERROR(evaluate_identity(multi_label, metrics::accuracy), "argmax", "flatten");
  const data::InMemory soft{logits, make_doubles({3, 2}, {0.9, 0.1, 0.6, 0.4, 1, 0})};
  CHECK(evaluate_identity(soft, metrics::accuracy, loss::CrossEntropy{}) == Approx(2.0 / 3));
  for (const Index ignored : {0, -100}) {
    const data::InMemory padded{logits, make_labels({ignored, 1, ignored})};
    CHECK(evaluate_identity(padded, metrics::accuracy, loss::CrossEntropy{{.ignore_index = ignored}}) == 1);
    const data::InMemory wrong{logits, make_labels({1, 1, ignored})};
    CHECK(evaluate_identity(wrong, metrics::accuracy, loss::CrossEntropy{{.ignore_index = ignored}}) == 0.5);
  }
}

TEST_CASE("metrics: outputs and targets of weight 0 may be invalid") {
  const Tensor weight = make_doubles({3}, {1, 0, 1});
  CHECK(metrics::accuracy(make_doubles({3, 2}, {1, 0, NAN, 0, 1, 0}), make_labels({0, 99, 1}), weight) == 0.5);
  CHECK(metrics::f1(make_doubles({3}, {1, NAN, 1}), make_doubles({3}, {1, NAN, 1}), weight) == 1);
  CHECK(metrics::mae(make_doubles({3}, {1, NAN, 2}), make_doubles({3}, {0, INFINITY, 0}), weight) == 1.5);
  CHECK(metrics::r2(make_doubles({3}, {1, 0, 2}), make_doubles({3}, {1, NAN, 2}), weight) == 1);
}

TEST_CASE("Trainer::evaluate: the default batch is as large as training's, and grows only while tensors are small") {
  const auto list_batch_sizes = [](Index width, Index sample_count) {
    std::vector<Index> sizes;
    nn::Sequential model{make_size_recorder(sizes), nn::Linear{1, 1},
                         nn::Lambda{[=](const Tensor& x) { return mean(x * ones({width}), 1); }}};
    Trainer trainer{model, loss::MSE{}, optim::SGD{}};
    trainer.fit(data::InMemory{ones({3, 1}), ones({3})}, {.batch_size = 3, .quiet = true});
    sizes.clear();
    trainer.evaluate(data::InMemory{ones({sample_count, 1}), ones({sample_count})});
    const std::vector<Index> evaluated = std::exchange(sizes, {});
    CHECK(trainer.predict(ones({sample_count, 1})).shape() == Shape{sample_count});
    CHECK(sizes == evaluated);
    return evaluated;
  };
  CHECK(list_batch_sizes(4, 300) == std::vector<Index>{3, 256, 41});
  CHECK(list_batch_sizes(1 << 18, 12) == std::vector<Index>{3, 8, 1});
  CHECK(list_batch_sizes(1 << 20, 7) == std::vector<Index>{3, 3, 1});
}

TEST_CASE("Trainer::predict: an input whose first axis is not samples is passed whole") {
  const auto predict = [](std::function<Tensor(const Tensor&)> function, const Tensor& input) {
    nn::Sequential model{nn::Lambda{std::move(function)}};
    Trainer trainer{model, loss::MSE{}, optim::SGD{}};
    trainer.set_evaluation_batch_size(2);
    return trainer.predict(input);
  };
  const Tensor x = reshape(arange(10.0), {5, 2});
  CHECK(is_bitwise_equal(predict([](const Tensor& a) { return transpose(contiguous(transpose(a))); }, x), x));
  CHECK(is_close(predict([](const Tensor& a) { return softmax(a); }, zeros({5})), full({5}, 0.2)));
  CHECK(is_bitwise_equal(predict([](const Tensor& a) { return matmul(eye(5), a); }, x), x));
  CHECK(predict([](const Tensor& a) { return sum(a); }, x).item() == 45);
}

TEST_CASE("Trainer::evaluate: a function of the Batch has the tape only if it calls grad") {
  for (const bool calls_grad : {false, true}) {
    nn::Linear model = make_scalar_linear();
    std::vector<bool> was_recording;
    const auto compute_loss = [&](const Batch& batch) {
      was_recording.push_back(is_recording());
      const Tensor x = variable(batch.input), y = model(x) + rand({batch.size(), 1}, f64);
      return mean(calls_grad ? y + grad(sum(y), x) : y);
    };
    Trainer trainer{model, compute_loss, optim::SGD{}};
    trainer.set_evaluation_batch_size(1);
    seed(1);
    const double first = trainer.evaluate(three_points);
    CHECK(was_recording == (calls_grad ? std::vector{false, true, true, true} : std::vector{false, false, false}));
    was_recording.clear();
    seed(1);
    CHECK(trainer.evaluate(three_points) == first);
    CHECK(was_recording == std::vector(3, calls_grad));
  }
}

TEST_CASE("Trainer: every evaluation call numbers classes as training did") {
  // Sample `row` has the label `row`, and the input of training's class `training_labels[row]`.
  const auto make_dataset = [](std::vector<std::string> names, const Tensor& training_labels) {
    return FunctionDataset{
        training_labels.numel(),
        [=](const Tensor& rows) { return Batch{one_hot(index_select(training_labels, 0, rows), 4), rows}; },
        std::move(names)};
  };
  const FunctionDataset train = make_dataset({"Ant", "ant", "caf\u00e9", "dog"}, arange(4));
  seed(1);
  nn::Linear model{4, 4};
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{{.lr = 0.3}}};
  trainer.fit(train, {.epochs = 20, .quiet = true});

  const FunctionDataset test = make_dataset({"DOG", "CAFE\u0301", "ant", "owl"}, make_labels({3, 2, 1, 0}));
  const data::Transformed known{data::Subset{test, {0, 1, 2}}, {}};
  CHECK(trainer.evaluate(known, metrics::accuracy) == 1);
  CHECK(trainer.evaluate(known) == Approx(trainer.evaluate(data::Subset{train, {3, 2, 1}})));
  CHECK(is_bitwise_equal(sum(trainer.confusion_matrix(known), 1), make_doubles({4}, {0, 1, 1, 1})));
  CHECK_THROWS_ERROR(trainer.evaluate(test), "\"owl\"");
  CHECK_THROWS_ERROR(trainer.evaluate(make_dataset({"ANT"}, make_labels({0}))), "\"ANT\"");
  CHECK_THROWS_ERROR(trainer.evaluate(make_dataset({"Dog", "dog"}, make_labels({3, 3}))), "\"Dog\"");
  CHECK(trainer.predict(test).size(0) == 4);
}

#include <cmath>

#include "train/hooks.hpp"

namespace {

std::vector<Index> get_sequential_order(Index /*epoch*/) { return {0, 1, 2}; }

}  // namespace

TEST_CASE("fit: batch_size selects full-batch, mini-batch or stochastic gradient descent") {
  // At this learning rate each step moves w halfway to its batch's mean target.
  for (const auto& [batch_size, expected] : {std::pair{3, 1.5}, {100, 1.5}, {2, 3.375}, {1, 3.625}}) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};
    trainer.fit(three_points, {.batch_size = batch_size, .order = get_sequential_order, .quiet = true});
    CHECK(model.weight.item() == doctest::Approx(expected));
  }
}

TEST_CASE("Trainer: losses and metrics weight each sample equally, for any batch size") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0}}};
  CHECK(trainer.fit(three_points, {.batch_size = 2, .quiet = true})[0].loss == doctest::Approx(41.0 / 3));
  const data::InMemory large_dataset{ones({1000, 1}, f64), arange(1000, f64)};
  CHECK(trainer.evaluate(large_dataset) == doctest::Approx(999.0 * 1999 / 6));
  CHECK(trainer.predict(large_dataset).shape() == Shape{1000, 1});
  CHECK(metrics::accuracy(make_doubles({3, 2}, {1, 0, 0, 1, 1, 0}), make_labels({0, 1, 1})) ==
        doctest::Approx(2.0 / 3));
  CHECK(metrics::accuracy(make_doubles({4, 1}, {-1, 2, 3, -4}), make_doubles({4}, {0, 1, 0, 0})) == 0.75);
}

TEST_CASE("fit: .epochs is a total that excludes calls of step, and the schedule receives both counters") {
  nn::Linear model = make_scalar_linear();
  std::vector<Progress> schedule_calls;
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.1}}, schedule::Manual{[&](const Progress& progress) {
                    schedule_calls.push_back(progress);
                    return 0.5;
                  }}};
  trainer.step(ones({1, 1}, f64), ones({1}, f64));
  CHECK(!schedule_calls.back().total_steps);
  trainer.fit(three_points, {.epochs = 1, .batch_size = 2, .quiet = true});
  const History history = trainer.fit(three_points, {.epochs = 3, .batch_size = 2, .quiet = true});
  CHECK(history.size() == 3);
  CHECK(history.back().lr == 0.05);
  CHECK(schedule_calls.back().step == 7);
  CHECK(schedule_calls.back().total_steps == 7);
  CHECK(schedule_calls.back().epoch == 2);
  CHECK(capture_stderr([&] { trainer.fit(three_points, {.epochs = 3}); }).starts_with("nothing to do"));
  CHECK(schedule_calls.size() == 7);
}

TEST_CASE("fit: prints one line per epoch when standard error is not a terminal, and nothing if quiet") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0}}};
  CHECK(capture_stderr([&] { trainer.fit(three_points, {.quiet = true}); }).empty());
  const std::string output = capture_stderr([&] { trainer.fit(three_points, {.epochs = 2}); });
  CHECK(output.starts_with("epoch 2/2  loss 13.67  lr 0  "));
  CHECK(output.find_first_of("\r\033\n") == output.size() - 1);
}

TEST_CASE("Trainer: training applies dropout, prediction does not, and the model's mode is restored") {
  nn::Sequential model{nn::Dropout{1}, make_scalar_linear()};
  nn::init::constant(model.at<nn::Linear>(1).weight, 1);
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  const Tensor one = ones({1, 1}, f64);
  CHECK(trainer.predict(one).item() == 1);
  CHECK(!trainer.predict(one).requires_grad());
  CHECK(model.is_training());
  model.eval();
  CHECK(trainer.step(one, one) == 1);
  CHECK(!model.is_training());
}

TEST_CASE("Trainer: rejects invalid input and leaves the model unchanged") {
  nn::Sequential model{nn::Linear{2, 5}};
  const StateDict before = take_snapshot(model);
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
  const data::InMemory samples{ones({2, 2}), make_labels({0, 1})};
  CHECK_THROWS_ERROR(trainer.fit(samples, {.batch_size = 0}), "batch_size", "0");
  CHECK_THROWS_ERROR(trainer.fit(samples, {.epochs = -1}), "epochs", "-1");
  CHECK_THROWS_ERROR(trainer.fit(data::InMemory{ones({0, 2}), make_labels({})}), "empty");
  CHECK_THROWS_ERROR(trainer.fit(data::InMemory{ones({2, 2})}), "no targets");
  CHECK_THROWS_ERROR(trainer.step(ones({2, 2}), make_labels({0, 5})), "label 5", "[0, 5)");
  CHECK_THROWS_ERROR(trainer.step(ones({2, 3}), make_labels({0, 1})), "[*, 2]", "[2, 3]");
  CHECK_THROWS_ERROR(trainer.step(full({2, 2}, NAN), make_labels({0, 1})), "step 1", "nan");
  CHECK(is_bitwise_equal(model.state_dict(), before));
  CHECK(trainer.progress().step == 1);
}

TEST_CASE("step: rejects a variable that visit() omits, and trains a replaced layer") {
  struct UnlistedChild : nn::Layer {
    nn::Linear inner = make_scalar_linear();
    Tensor forward(const Tensor& x) const override { return inner(x); }
  } unlisted;
  const Tensor one = ones({1, 1}, f64);
  CHECK_THROWS_ERROR(Trainer(unlisted, loss::MSE{}, optim::SGD{}).step(one, one), "visit()");

  nn::Sequential model{make_scalar_linear()};
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};
  trainer.step(one, one);
  model.replace(0, make_scalar_linear());
  trainer.step(one, one);
  CHECK(model.at<nn::Linear>(0).weight.item() == 0.5);
}

TEST_CASE("fit: is deterministic for any thread count, and a warm step allocates no memory") {
  const auto train = [] {
    seed(3);
    nn::Sequential model{nn::Linear{300, 200}, nn::ReLU{}, nn::Dropout{0.2}, nn::Linear{200, 7}};
    Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
    const Tensor x = randn({150, 300});
    const Tensor y = randint(0, 7, {150});
    trainer.fit(data::InMemory{x, y}, {.epochs = 2, .batch_size = 100, .quiet = true});
    for (int step = 0; step < 2; ++step) trainer.step(x, y);
    const std::size_t allocations = memory_stats().system_allocations;
    trainer.step(x, y);
    if (thread_count() == 1) CHECK(memory_stats().system_allocations == allocations);
    return take_snapshot(model);
  };
  StateDict expected;
  run_with_threads(1, [&] { expected = train(); });
  for (const int threads : {2, 3}) run_with_threads(threads, [&] { CHECK(is_bitwise_equal(train(), expected)); });
}

TEST_CASE("Trainer: throws once its model is destroyed or moved") {
  static_assert(!std::constructible_from<Trainer, nn::Linear, loss::MSE, optim::SGD>);
  const TemporaryDirectory directory;
  const Tensor one = ones({1, 1}, f64);
  const data::InMemory samples{one, one};
  auto model = std::make_unique<nn::Linear>(make_scalar_linear());
  Trainer trainer{*model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};
  trainer.save_checkpoint(directory / "run");

  nn::Linear moved_model = std::move(*model);
  CHECK_THROWS_ERROR(trainer.step(one, one), "destroyed or moved");
  *model = std::move(moved_model);
  trainer.step(one, one);
  CHECK(model->weight.item() == 0.5);

  model.reset();
  CHECK_THROWS_ERROR(trainer.step(one, one), "destroyed");
  CHECK_THROWS_ERROR(trainer.fit(samples), "destroyed");
  CHECK_THROWS_ERROR(trainer.evaluate(samples), "destroyed");
  CHECK_THROWS_ERROR(trainer.predict(one), "destroyed");
  CHECK_THROWS_ERROR(trainer.model(), "destroyed");
  CHECK_THROWS_ERROR(trainer.save_checkpoint(directory / "run"), "destroyed");
  CHECK_THROWS_ERROR(trainer.load_checkpoint(directory / "run"), "destroyed");
}

TEST_CASE("mpi::World: has no effect without mpirun") {
  const int threads = thread_count();
  const mpi::World world;
  CHECK((mpi::rank() == 0 && mpi::size() == 1 && thread_count() == threads));
  CHECK_THROWS_ERROR(mpi::World({.communicator = 0}), mpi::available() ? "has not started MPI" : "built without MPI");
}

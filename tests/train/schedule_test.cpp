// Schedules in custom loops and in runs whose length changes.
#include <cmath>
#include <numbers>

#include "train/hooks.hpp"

namespace {

double take_step(Trainer& trainer) { return trainer.step(ones({1, 1}, f64), ones({1}, f64)); }

}  // namespace

TEST_CASE("step: a schedule that counts epochs is an error in a loop with none") {
  const auto take_steps = [](Owned<LRSchedule> schedule) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{}, std::move(schedule)};
    for (int step = 0; step < 20; ++step) take_step(trainer);
    return trainer.progress().step;
  };
  CHECK_THROWS_ERROR(take_steps(schedule::Step{{.every = 300}}), "run_epochs");
  CHECK_THROWS_ERROR(take_steps(schedule::Warmup{schedule::InverseTime{}, {.steps = 3}}), "run_epochs");
  CHECK_THROWS_ERROR(take_steps(schedule::Join{schedule::Constant{}, 5, schedule::Exponential{}, schedule::Unit::step}),
                     "run_epochs");
  CHECK_THROWS_ERROR(
      take_steps(schedule::Manual{[](const Progress& progress) { return progress.epoch < 7 ? 1 : 0.1; }}),
      "run_epochs");
  CHECK(take_steps(schedule::Cosine{{.length = 20}}) == 21);
}

TEST_CASE("run_epochs: a custom loop has the history, schedule and callbacks of fit") {
  const auto train = [](bool is_custom) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.1}},
                    schedule::Join{schedule::Exponential{}, 2, schedule::Cosine{}}};
    trainer.add(callbacks::Validation{three_points});
    trainer.add(callbacks::AverageWeights{{.beta = 0.5}});
    const auto train_epoch = [&](Index) {
      for (const Batch& batch : data::Loader{three_points, {.batch_size = 2}}) trainer.step(batch);
    };
    const auto order = [](Index) { return std::vector<Index>{0, 1, 2}; };
    return is_custom ? trainer.run_epochs(train_epoch, {.epochs = 4, .steps_per_epoch = 2, .quiet = true})
                     : trainer.fit(three_points, {.epochs = 4, .batch_size = 2, .order = order, .quiet = true});
  };
  const History actual = train(true), expected = train(false);
  REQUIRE(actual.size() == 4);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    for (const char* column : {"epoch", "step", "loss", "lr", "val_loss"})
      CHECK(actual[i].at(column) == expected[i].at(column));
  }
}

TEST_CASE("run_epochs: an interrupted custom loop resumes at the next epoch") {
  const TemporaryDirectory directory;
  const auto train = [&](const char* name, Index interrupted_step) {
    seed(1);
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::Adam{}, schedule::Exponential{}};
    trainer.add(interrupt_at(interrupted_step));
    const auto train_epoch = [&](Index epoch) {
      for (Index step = 0; step <= epoch; ++step) trainer.step(randn({2, 1}, f64), randn({2}, f64));
    };
    CHECK(trainer.run_epochs(train_epoch, {.epochs = 4, .checkpoint = {directory / name, true}, .quiet = true})
              .back()
              .step == 10);
    return take_snapshot(model);
  };
  try {
    train("resumed", 2);
  } catch (const Interrupted& error) {
    CHECK(contains_text(error.what(), "after step 3"));
  }
  CHECK(is_bitwise_equal(train("resumed", 0), train("uninterrupted", 0)));
}

TEST_CASE("run_epochs: an epoch with no step, and a schedule of unknown length, are errors") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}, schedule::Cosine{}};
  CHECK_THROWS_ERROR(trainer.run_epochs([](Index) {}), "no step in epoch 1");
  CHECK_THROWS_ERROR(trainer.run_epochs([&](Index) { take_step(trainer); }), "steps_per_epoch");
  const auto take_five_steps = [&](Index) {
    for (int step = 0; step < 5; ++step) take_step(trainer);
  };
  CHECK_THROWS_ERROR(trainer.run_epochs(take_five_steps, {.steps_per_epoch = 2}), "took 5 steps");
}

TEST_CASE("fit: a schedule that takes the run's length does not collapse as .epochs grows") {
  const auto train = [](Owned<LRSchedule> schedule, std::initializer_list<Index> totals) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.01}}, std::move(schedule)};
    for (const Index epochs : totals) trainer.fit(three_points, {.epochs = epochs, .batch_size = 1, .quiet = true});
    return trainer.history();
  };
  CHECK_THROWS_ERROR(train(schedule::Linear{}, {1, 2, 3, 4, 5}), ".length");
  CHECK_THROWS_ERROR(train(schedule::Warmup{schedule::OneCycle{}}, {2, 4, 6}), "grown from 4 to 6");
  CHECK_THROWS_ERROR(train(schedule::Cosine{}, {20, 21}), "grown from 20 to 21");
  CHECK_THROWS_ERROR(train(schedule::Cosine{{.length = 10}}, {10}), ".length = 10 counts steps");
  // Step 12 of 18, however the run got there.
  const double expected = 0.01 * (1 + std::cos(std::numbers::pi * 11 / 18)) / 2;
  CHECK(train(schedule::Cosine{}, {3, 6})[3].lr == doctest::Approx(expected));
  CHECK(train(schedule::Cosine{{.length = 18}}, {1, 2, 3, 4, 5, 6})[3].lr == doctest::Approx(expected));
  CHECK(train(schedule::Exponential{{.gamma = 0.1}}, {1, 2, 3, 4, 5}).size() == 5);
}

TEST_CASE("run_epochs: a call after an error in mid-epoch repeats no step") {
  const TemporaryDirectory directory;
  const auto train = [&](const char* name, Index failed_step) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::Adam{}};
    const auto train_epoch = [&](Index) {
      for (int step = 0; step < 3; ++step) {
        require(trainer.progress().step != failed_step, "read error");
        take_step(trainer);
      }
    };
    const LoopOptions options{.epochs = 3, .checkpoint = {directory / name, true}, .quiet = true};
    if (failed_step > 0) CHECK_THROWS_ERROR(trainer.run_epochs(train_epoch, options), "read error");
    failed_step = 0;
    CHECK(trainer.run_epochs(train_epoch, options).back().step == 9);
    return take_snapshot(model);
  };
  CHECK(is_bitwise_equal(train("retried", 6), train("uninterrupted", 0)));
}

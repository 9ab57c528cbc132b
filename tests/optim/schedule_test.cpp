#include "support/support.hpp"

TEST_CASE("LRSchedule: each factor matches its formula") {
  CHECK(schedule::Constant{}.factor({.epoch = 7}) == 1);
  CHECK(schedule::InverseTime{}.factor({.epoch = 3}) == 0.25);
  CHECK(schedule::InverseTime{{.decay_rate = 0.5, .interval = 10}}.factor({.epoch = 29}) == 0.5);
  CHECK(schedule::Exponential{}.factor({.epoch = 2}) == doctest::Approx(0.9025));
  CHECK(schedule::InverseSqrt{}.factor({.step = 100, .epoch = 0}) == 1);
  CHECK(schedule::InverseSqrt{{.k = 3}}.factor({.epoch = 3}) == 1.5);
  CHECK(schedule::InverseSqrt{{.by = schedule::Unit::step}}.factor({.step = 16}) == 0.25);
  CHECK(schedule::Step{}.factor({.epoch = 9}) == 1);
  CHECK(schedule::Step{}.factor({.epoch = 20}) == 0.25);

  const schedule::Manual table{{2, 0.1}, {5, 0.01}};
  CHECK(table.factor({.epoch = 1}) == 1);
  CHECK(table.factor({.epoch = 4}) == 0.1);
  CHECK(table.factor({.epoch = 5}) == 0.01);
}

TEST_CASE("LRSchedule: errors for invalid options name the schedule and the option") {
  CHECK_THROWS_ERROR(schedule::InverseTime({.interval = 0}), "InverseTime", "interval");
  CHECK_THROWS_ERROR(schedule::Exponential({.gamma = 1.5}), "Exponential", "gamma");
  CHECK_THROWS_ERROR(schedule::Step({.every = 0}), "Step", "every");
  CHECK_THROWS_ERROR((schedule::Manual{{1, -0.5}}), "Manual", "factor");
  CHECK_THROWS_ERROR(schedule::Linear({.from = -1}), "Linear", "from");
  CHECK_THROWS_ERROR(schedule::Cosine({.length = 0}), "Cosine", "length");
  CHECK_THROWS_ERROR(schedule::CosineRestarts({.growth = 0}), "CosineRestarts", "growth");
  CHECK_THROWS_ERROR(schedule::OneCycle({.rise = 1}), "OneCycle", "rise");
  CHECK_THROWS_ERROR(schedule::Warmup(schedule::Constant{}, {.steps = -1}), "Warmup", "steps");
  CHECK_THROWS_ERROR(schedule::Join(schedule::Constant{}, 0, schedule::Linear{}), "Join", "length");
  CHECK_THROWS_ERROR(schedule::make("cosin"), "cosin", "one-cycle");
}

TEST_CASE("LRSchedule: throws if it needs the run's length and that is unknown") {
  CHECK_THROWS_ERROR(schedule::Cosine{}.factor({}), "Cosine", "fit", ".length");
  CHECK_THROWS_ERROR(schedule::Linear{}.factor({}), "Linear", ".length");
  CHECK_THROWS_ERROR(schedule::OneCycle{}.factor({}), "OneCycle", ".length");
  CHECK_THROWS_ERROR(schedule::Warmup{}.factor({}), "Warmup", ".steps");
}

TEST_CASE("LRSchedule: factors stay in [0, 1] in very short runs, past the end, and with a full-length warm-up") {
  for (const std::string& name : schedule::names()) {
    INFO(name);
    for (const Index total : {1, 2, 3, 4, 40}) {
      std::vector<Owned<LRSchedule>> variants;
      variants.push_back(schedule::make(name));
      CHECK(variants[0]->factor({1, 0, total, total}) > 0);
      for (const Index steps : {Index{0}, total, 2 * total})
        variants.emplace_back(schedule::Warmup{schedule::make(name), {.steps = steps}});
      for (const auto unit : {schedule::Unit::step, schedule::Unit::epoch})
        variants.emplace_back(schedule::Join{schedule::make(name), total, schedule::make(name), unit});
      for (const Owned<LRSchedule>& variant : variants) {
        for (const Index step : {Index{1}, total, total + 1, 3 * total, Index{1} << 50}) {
          const double factor = variant->factor({step, step - 1, total, total});
          CHECK((factor >= 0 && factor <= 1));
        }
      }
    }
  }
  CHECK(schedule::Cosine{{.to = 0.1, .length = 10}}.factor({.step = 21}) == 0.1);
}

TEST_CASE("Warmup: starts above zero, and does not shift the epochs of the inner schedule") {
  const schedule::Warmup warmup{schedule::Step{{.every = 2}}, {.steps = 3}};
  CHECK(warmup.factor({.step = 1}) == 0.25);
  CHECK(warmup.factor({.step = 4}) == 1);
  CHECK(warmup.factor({.step = 5, .epoch = 2}) == 0.5);
  CHECK(schedule::Warmup{}.factor({.step = 2, .total_steps = 60}) == 0.5);
}

TEST_CASE("Trainer: passes the run's length to schedules, and Join passes each segment's length") {
  const auto record_learning_rates = [](Owned<LRSchedule> lr_schedule) {
    nn::Linear model{1, 1};
    Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 1}}, std::move(lr_schedule)};
    std::vector<double> epoch_learning_rates;
    for (const EpochRecord& record :
         trainer.fit(data::InMemory{zeros({4, 1}), zeros({4, 1})}, {.epochs = 4, .batch_size = 2, .quiet = true}))
      epoch_learning_rates.push_back(record.lr);
    return tensor({4}, epoch_learning_rates);
  };
  using namespace schedule;
  CHECK(is_close(record_learning_rates(Linear{}), make_doubles({4}, {7, 5, 3, 1}) / 8));
  CHECK(is_close(record_learning_rates(Linear{{.by = Unit::epoch}}), make_doubles({4}, {4, 3, 2, 1}) / 4));
  CHECK(is_close(record_learning_rates(Join{Linear{}, 1, Join{Constant{}, 1, Linear{}}}),
                 make_doubles({4}, {0.5, 1, 0.75, 0.25})));
  CHECK(is_close(record_learning_rates(Join{Constant{}, 4, Step{{.every = 1}}, Unit::step}),
                 make_doubles({4}, {1, 1, 1, 0.5})));
}

TEST_CASE("WeightedAverage: applies bias correction only in value()") {
  WeightedAverage<> corrected;
  WeightedAverage<> uncorrected{{.bias_correction = false}};
  WeightedAverage<Tensor> tensor_average;
  CHECK_THROWS_ERROR(corrected.value(), "no value");
  for (const double value : {10.0, 20.0}) {
    corrected.add(value);
    uncorrected.add(value);
    tensor_average.add(full({2}, value, f64));
  }
  CHECK(uncorrected.value() == doctest::Approx(2.9));
  CHECK(corrected.value() == doctest::Approx(2.9 / 0.19));
  CHECK(is_close(tensor_average.value(), full({2}, 2.9 / 0.19, f64), 1e-12));
}

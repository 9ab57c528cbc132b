#include <cmath>

#include "train/hooks.hpp"

namespace {

// One step per epoch, which adds the learning rate to the weight.
struct RisingWeight {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, [](const Tensor& output, const Tensor&) { return -sum(output); }, optim::SGD{{.lr = 1}}};
  data::InMemory samples{ones({1, 1}, f64), ones({1}, f64)};

  History fit(Index epochs, const Path& checkpoint = {}) {
    return trainer.fit(samples, {.epochs = epochs, .checkpoint = {checkpoint, !checkpoint.empty()}, .quiet = true});
  }
  double get_weight() const { return model.weight.item(); }
};

ScriptedScore make_score_with_minimum(Index best_epoch) {
  return {"val_loss", [best_epoch](Index epoch) { return std::abs(epoch - best_epoch); }};
}

}  // namespace

TEST_CASE("EarlyStopping: restores the best epoch's weights even if it never stops the run") {
  RisingWeight program;
  const auto& stopping = program.trainer.add(callbacks::EarlyStopping{{.patience = 10}});
  program.trainer.add(make_score_with_minimum(37));
  CHECK(program.fit(40).size() == 40);
  CHECK(stopping.best_epoch() == 37);
  CHECK(program.get_weight() == 37);
}

TEST_CASE("EarlyStopping: a stopped run stays stopped on resume, until .epochs grows") {
  const TemporaryDirectory directory;
  for (const auto& [epochs, expected] : {std::pair{40, 8}, {40, 8}, {50, 11}}) {
    RisingWeight program;
    program.trainer.add(make_score_with_minimum(5));
    program.trainer.add(callbacks::EarlyStopping{{.patience = 3}});
    CHECK(program.fit(epochs, directory / "checkpoint").size() == expected);
    CHECK(program.get_weight() == 5);
  }
}

TEST_CASE(
    "EarlyStopping: an improvement below min_delta is the best score but does not reset patience; NaN is neither") {
  RisingWeight program;
  program.trainer.add(
      ScriptedScore{"val_accuracy", [](Index epoch) { return epoch == 1 || epoch == 5 ? NAN : 0.001 * epoch; }});
  program.trainer.add(callbacks::EarlyStopping{{.monitor = "val_accuracy", .patience = 3, .min_delta = 0.1}});
  CHECK(program.fit(40).size() == 5);
  CHECK(program.get_weight() == 4);
}

TEST_CASE("Watch: a score that is never finite is an error, and does not reduce the learning rate") {
  for (const double score : {NAN, INFINITY}) {
    RisingWeight stopping, reducing;
    stopping.trainer.add(callbacks::EarlyStopping{{.patience = 3}});
    reducing.trainer.add(callbacks::ReduceOnPlateau{{.patience = 3}});
    for (RisingWeight* program : {&stopping, &reducing}) {
      program->trainer.add(ScriptedScore{"val_loss", [=](Index) { return score; }});
      CHECK_THROWS_ERROR(program->fit(40), "\"val_loss\"", "NaN", "all 3 epochs");
      CHECK(program->trainer.optimizer().lr() == 1);
    }
  }
}

TEST_CASE("SaveBest: replaces only its own run's file, also after a kill") {
  const TemporaryDirectory directory;
  struct ThrowAtEpoch final : Callback {
    explicit ThrowAtEpoch(Index throwing_epoch) : epoch(throwing_epoch) {}
    void on_epoch(Trainer& /*trainer*/, const EpochRecord& record) override {
      require(record.epoch != epoch, "killed");
    }
    Index epoch;
  };
  const auto run = [&](const CheckpointOptions& checkpoint, Index killed_epoch = 0) {
    RisingWeight program;
    program.trainer.add(make_score_with_minimum(4));
    program.trainer.add(callbacks::SaveBest{directory / "best"});
    program.trainer.add(ThrowAtEpoch{killed_epoch});
    program.trainer.fit(program.samples, {.epochs = 5, .checkpoint = checkpoint, .quiet = true});
  };
  const CheckpointOptions checkpoint{.path = directory / "run", .resume = true, .every_epochs = 2};
  for (const Index epoch : {1, 2, 3}) {  // each time between the save and the checkpoint
    CHECK_THROWS_ERROR(run(checkpoint, epoch), "killed");
    CHECK_THROWS_ERROR(run({}), "best", "another run's file");
    CHECK_THROWS_ERROR(run({.path = directory / "other", .resume = true}), "another run's file");
  }
  run(checkpoint);
  remove(checkpoint.path);
  CHECK_THROWS_ERROR(run(checkpoint), "another run's file");
  nn::Linear best = make_scalar_linear();
  load(best, directory / "best");
  CHECK(best.weight.item() == 4);
}

TEST_CASE("Monitor: rejects an unknown score, and a score with no known goal") {
  CHECK_THROWS_ERROR(callbacks::EarlyStopping({.monitor = "val_bleu"}), "val_bleu", "maximize");
  CHECK_THROWS_ERROR(callbacks::EarlyStopping({.patience = 0}), "patience");
  RisingWeight program;
  program.trainer.add(callbacks::EarlyStopping{});
  CHECK_THROWS_ERROR(program.fit(1), "val_loss", "seconds", "Validation");
  RisingWeight other;
  other.trainer.add(ScriptedScore{"lr", [](Index) { return 0; }});
  CHECK_THROWS_ERROR(other.fit(1), "\"lr\" is reserved");
}

TEST_CASE("ReduceOnPlateau: reduces the learning rate once per patience interval, down to min_lr") {
  RisingWeight program;
  program.trainer.add(make_score_with_minimum(2));
  program.trainer.add(callbacks::ReduceOnPlateau{{.patience = 2, .factor = 0.5, .min_lr = 0.2}});
  std::vector<double> learning_rates;
  for (const EpochRecord& record : program.fit(11)) learning_rates.push_back(record.lr);
  CHECK(learning_rates == std::vector<double>{1, 1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2, 0.2});
}

TEST_CASE("Validation: scores are recorded and printed, and SaveBest saves the best model by them") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{{.lr = 0.25}}};  // the weight goes 4, 6, 7, 7.5
  const Tensor one = ones({1, 1}, f64);
  trainer.add(callbacks::Validation{data::InMemory{one, 6 * one}, {{"mae", metrics::mae}}});
  trainer.add(callbacks::SaveBest{directory / "new/best", "val_mae"});
  const std::string output = capture_stderr([&] { trainer.fit(data::InMemory{one, 8 * one}, {.epochs = 4}); });
  CHECK(trainer.history()[0].scores == Scores{{"val_loss", 4}, {"val_mae", 2}});
  CHECK(contains_text(output, "val_loss 2.25  val_mae 1.5"));
  load(model, directory / "new/best");
  CHECK(model.weight.item() == 6);
}

TEST_CASE("AverageWeights: the average is evaluated and returned, but never trained") {
  RisingWeight program;
  program.trainer.add(AfterStep{[](Trainer& trainer, Index) { trainer.predict(ones({1, 1}, f64)); }});
  program.trainer.add(callbacks::AverageWeights{{.beta = 0.5}});
  program.trainer.add(callbacks::Validation{program.samples});
  CHECK(program.fit(2)[1].at("val_loss") == doctest::Approx(-(1 + 2 * 2) / 3.0));
  CHECK(program.fit(3)[2].loss == -2);
  CHECK(program.get_weight() == doctest::Approx((1 + 2 * 2 + 4 * 3) / 7.0));

  nn::init::constant(program.model.weight, 100);
  program.fit(4);
  CHECK(program.get_weight() == 101);
}

TEST_CASE("Trainer::stop: ends the epoch after the current step") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.add(AfterStep{[](Trainer& self, Index step) {
    if (step == 7) self.stop();
  }});
  const data::InMemory samples{ones({5, 1}, f64), ones({5}, f64)};
  const History history = trainer.fit(samples, {.epochs = 9, .batch_size = 1, .quiet = true});
  CHECK(history.size() == 2);
  CHECK(history.back().step == 7);
  CHECK(contains_text(capture_stderr([&] { trainer.fit(samples, {.epochs = 9}); }), "stopped"));
}

TEST_CASE("EarlyStopping: does not restore weights that were replaced between two fits") {
  RisingWeight run;
  run.trainer.add(make_score_with_minimum(2));
  run.trainer.add(callbacks::EarlyStopping{});
  run.fit(3);
  CHECK(run.get_weight() == 2);
  nn::init::constant(run.model.weight, 100);
  run.fit(5);
  CHECK(run.get_weight() == 101);
}

TEST_CASE("save: does not overwrite a checkpoint, and load rejects one") {
  const TemporaryDirectory directory;
  RisingWeight run;
  run.fit(1, directory / "run");
  CHECK_THROWS_ERROR(save(run.model, directory / "run"), "is a checkpoint");
  CHECK_THROWS_ERROR(load(run.model, directory / "run"), "load_checkpoint");
}

TEST_CASE("Trainer::evaluate: rejects a metric whose output would ignore the batch's extras") {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, [&](const Batch& b) { return mse_loss(model(b.input + b.extras[0]), b.target); },
                  optim::SGD{}};
  const Tensor one = ones({1, 1}, f64);
  CHECK_THROWS_ERROR(trainer.evaluate(data::InMemory{Batch{one, one, {}, {one}}}, metrics::mae), "extras", "Outcome");
}

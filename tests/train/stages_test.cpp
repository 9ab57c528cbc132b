// Programs that call fit several times.
#include <algorithm>

#include "train/hooks.hpp"

namespace {

struct Killed {};

// Three stages with other data, callbacks and structure, and files written between them. Returns all that it observes.
std::vector<double> run_stages(const Path& directory, Index killed_step, std::optional<Index> every_steps) {
  seed(3);
  const data::InMemory first{randn({4, 2}), randn({4, 1})}, second{randn({6, 2}), randn({6, 2})};
  nn::Sequential model{nn::Linear{2, 4}, nn::Dropout{0.25}, nn::Linear{4, 1}};
  Trainer trainer{model, loss::MSE{}, optim::Adam{{.lr = 0.1}}};
  trainer.add(callbacks::SaveBest{directory / "best", "loss"});
  trainer.add(callbacks::CsvLog{directory / "log.csv"});
  trainer.add(AfterStep{[&](Trainer&, Index step) {
    if (step == killed_step) throw Killed{};
  }});
  std::vector<double> observed;
  const auto run_stage = [&](const Dataset& dataset, Index epochs) {
    FitOptions options = make_resume_options(directory / "checkpoint", epochs, 2);
    options.checkpoint.every_steps = every_steps;
    observed.push_back(static_cast<double>(trainer.fit(dataset, options).size()));
    observed.push_back(trainer.evaluate(dataset));
    save(model, directory / fmt::format("model{}", epochs));
    trainer.save_checkpoint(directory / "latest");
  };
  run_stage(first, 2);
  model.replace(2, nn::Linear{4, 2});
  trainer.add(callbacks::EarlyStopping{{.monitor = "loss"}});
  run_stage(second, 4);
  trainer.optimizer().set_lr(0.01);
  trainer.step(ones({1, 2}), ones({1, 2}));
  run_stage(second, 5);
  return observed;
}

// One step per epoch, which adds the learning rate to the weight.
struct RisingWeight {
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, [](const Tensor& output, const Tensor&) { return -sum(output); }, optim::SGD{{.lr = 1}}};
  data::InMemory samples{ones({1, 1}, f64), ones({1}, f64)};

  History fit(Index epochs, const Path& path = {}) {
    return trainer.fit(samples, {.epochs = epochs, .checkpoint = {path, !path.empty()}, .quiet = true});
  }
};

double load_weight(const Path& path) {
  nn::Linear model = make_scalar_linear();
  load(model, path);
  return model.weight.item();
}

}  // namespace

TEST_CASE("fit: a program of three stages, killed at any step, observes and writes what an uninterrupted one does") {
  const TemporaryDirectory uninterrupted;
  const std::vector<double> expected = run_stages(uninterrupted.path(), 0, {});
  for (Index killed_step = 1; killed_step <= 14; ++killed_step) {
    INFO(killed_step);
    const TemporaryDirectory directory;
    const auto every_steps = killed_step % 2 == 0 ? std::optional<Index>(1) : std::nullopt;
    CHECK_THROWS_AS(run_stages(directory.path(), killed_step, every_steps), Killed);
    for (int repetition = 0; repetition < 2; ++repetition) {
      CHECK(run_stages(directory.path(), 0, every_steps) == expected);
      for (const char* name : {"model2", "model4", "model5", "best"})
        CHECK_MESSAGE((io::read_file(directory / name) == io::read_file(uninterrupted / name)), name);
      CHECK(std::ranges::count(io::read_file(directory / "log.csv"), '\n') == 6);
      CHECK(count_entries(directory.path()) == count_entries(uninterrupted.path()));
    }
  }
}

TEST_CASE("fit: a stage whose checkpoint is unavailable returns its own history, and its saved weights are kept") {
  const TemporaryDirectory directory;
  const auto run_program = [&](Index last_epoch) {
    RisingWeight run;
    CHECK(run.fit(2, directory / "checkpoint").size() == 2);
    save(run.model, directory / "first");
    run.trainer.optimizer().set_lr(run.trainer.optimizer().lr() / 2);
    run.fit(last_epoch, directory / "checkpoint");
    save(run.model, directory / "second");
  };
  run_program(4);
  remove_all(directory / "checkpoint.stages");
  CHECK(contains_text(capture_stderr([&] { run_program(5); }), "first is left unchanged"));
  CHECK(load_weight(directory / "first") == 2);
  CHECK(load_weight(directory / "second") == 3.5);
}

TEST_CASE("resume: a learning rate that the program now sets differently between stages is an error") {
  const TemporaryDirectory directory;
  const auto run_program = [&](double lr) {
    RisingWeight run;
    run.fit(2, directory / "checkpoint");
    run.trainer.optimizer().set_lr(lr);
    run.fit(4, directory / "checkpoint");
  };
  run_program(0.5);
  CHECK_THROWS_ERROR(run_program(0.25), "lr at the start of this fit: 0.5 in the checkpoint, 0.25 here");
}

TEST_CASE("Watch: the best score is discarded with the weights, unless the best weights are loaded") {
  const TemporaryDirectory directory;
  RisingWeight run;
  run.trainer.add(ScriptedScore{"val_loss", [](Index epoch) { return std::abs(epoch - 2); }});
  run.trainer.add(callbacks::SaveBest{directory / "best"});
  run.fit(3);
  load(run.model, directory / "best");
  run.fit(4);
  CHECK(load_weight(directory / "best") == 2);
  nn::init::constant(run.model.weight, 100);
  run.fit(6);
  CHECK(load_weight(directory / "best") == 101);
}

TEST_CASE("Watch: the best score is discarded with the data that it was measured on, and with no other") {
  const TemporaryDirectory directory;
  RisingWeight run;
  const auto held_out = std::make_shared<data::InMemory>(-ones({1, 1}, f64), ones({1}, f64));  // val_loss is the weight
  run.trainer.add(callbacks::Validation{held_out});
  run.trainer.add(callbacks::SaveBest{directory / "by_validation"});
  run.trainer.add(callbacks::SaveBest{directory / "by_training", "loss"});
  run.fit(3);
  CHECK(load_weight(directory / "by_training") == 3);

  run.samples = data::InMemory{full({1, 1}, 0.25, f64), ones({1}, f64)};  // the loss rises from -2 to -0.75
  run.fit(4);
  CHECK(load_weight(directory / "by_training") == 3.25);
  CHECK(load_weight(directory / "by_validation") == 1);

  *held_out = data::InMemory{full({1, 1}, -2, f64), ones({1}, f64)};
  run.fit(6);
  CHECK(load_weight(directory / "by_validation") == 3.5);
}

TEST_CASE("fit: a later stage on some of the classes keeps the labels of the first") {
  struct NamedClassDataset final : Dataset {
    explicit NamedClassDataset(std::vector<std::string> classes, const Tensor& inputs)
        : names(std::move(classes)), samples(inputs, arange(inputs.size(0))) {}
    Index size() const override { return samples.size(); }
    Batch batch(std::span<const Index> rows) const override { return samples.batch(rows); }
    const std::vector<std::string>& class_names() const override { return names; }
    std::vector<std::string> names;
    data::InMemory samples;
  };
  const Tensor inputs = one_hot(arange(3), 3);
  const NamedClassDataset all({"ant", "bee", "cat"}, inputs), some({"Bee", "Cat"}, slice(inputs, 0, 1));
  seed(1);
  nn::Linear model{3, 3};
  Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{{.lr = 1}}};
  trainer.fit(all, {.epochs = 30, .quiet = true});
  trainer.fit(some, {.epochs = 40, .quiet = true});
  CHECK(argmax(trainer.predict(inputs), 1).to_vector<Index>() == std::vector<Index>{0, 1, 2});
}

TEST_CASE("AverageWeights: the model holds the same weights after a step whether or not an evaluation follows") {
  RisingWeight run;
  run.trainer.add(callbacks::AverageWeights{{.beta = 0.5}});
  for (int step = 0; step < 2; ++step) run.trainer.step(ones({1, 1}, f64), ones({1}, f64));
  CHECK(run.model.weight.item() == doctest::Approx((1 + 2 * 2) / 3.0));

  run.trainer.add(AfterStep{[&](Trainer& trainer, Index step) {
    CHECK(run.model.weight.item() == step);
    CHECK(-trainer.evaluate(run.samples) < step);
    CHECK(run.model.weight.item() == step);
  }});
  run.fit(2);
}

TEST_CASE("SaveBest: a restarted program finds each stage's best file between the stages") {
  const TemporaryDirectory directory;
  const auto run_program = [&](Index killed_step) {
    seed(1);
    RisingWeight run;
    run.trainer.add(callbacks::SaveBest{directory / "best", "loss"});
    run.trainer.add(AfterEpoch{[&](Trainer&, Index epoch) {
      if (epoch == killed_step) throw Killed{};
    }});
    for (const Index epochs : {2, 4, 7}) {
      run.fit(epochs, directory / "checkpoint");
      CHECK(load_weight(directory / "best") == epochs);
    }
  };
  for (const Index killed_step : {3, 4, 5, 7}) CHECK_THROWS_AS(run_program(killed_step), Killed);
  run_program(0);
  run_program(0);
}

TEST_CASE("resume: other callback options, initial weights or learning rate of a stage are errors") {
  const TemporaryDirectory directory;
  const auto run_program = [&](Index patience, double initial_weight, double lr, Index epochs) {
    seed(1);
    RisingWeight run;
    nn::init::constant(run.model.weight, initial_weight);
    run.trainer.add(callbacks::EarlyStopping{{.monitor = "loss", .patience = patience}});
    run.fit(2, directory / "checkpoint");
    run.trainer.optimizer().set_lr(lr);
    run.fit(epochs, directory / "checkpoint");
    return run.model.weight.item();
  };
  CHECK(run_program(3, 0, 0.5, 4) == 3);
  CHECK_THROWS_ERROR(run_program(9, 0, 0.5, 4), "EarlyStopping", "patience 9");
  CHECK_THROWS_ERROR(run_program(3, 1, 0.5, 4), "the weights at the start");
  CHECK_THROWS_ERROR(run_program(3, 0, 0.25, 6), "lr at the start of this fit");
  CHECK(run_program(3, 0, 0.5, 6) == 4);
}

TEST_CASE("resume: a second Trainer does not discard a replaced head") {
  const TemporaryDirectory directory;
  const data::InMemory samples{randn({4, 2}), randn({4, 2})};
  nn::Sequential model{nn::Linear{2, 4}, nn::Linear{4, 2}};
  Trainer{model, loss::MSE{}, optim::SGD{}}.fit(samples, make_resume_options(directory / "checkpoint", 2));
  model.replace(1, nn::Linear{4, 2});
  CHECK_THROWS_ERROR(
      (Trainer{model, loss::MSE{}, optim::SGD{}}.fit(samples, make_resume_options(directory / "checkpoint", 4))),
      "would discard");
}

TEST_CASE("fit: a finished Trainer that is given other weights or data is an error, not a call that does nothing") {
  RisingWeight run;
  run.fit(2);
  CHECK_THROWS_ERROR((run.trainer.fit(three_points, {.epochs = 2})), "another data set", "new Trainer");
  nn::init::constant(run.model.weight, 0);
  CHECK_THROWS_ERROR(run.fit(2), "other weights", "new Trainer");
}

TEST_CASE("fit: a stop request survives the failure of a later callback") {
  RisingWeight run;
  run.trainer.add(AfterEpoch{[](Trainer& trainer, Index epoch) {
    if (epoch == 2) trainer.stop();
  }});
  run.trainer.add(AfterEpoch{[](Trainer&, Index epoch) { require(epoch != 2, "failed"); }});
  CHECK_THROWS_ERROR(run.fit(9), "failed");
  CHECK(run.fit(9).size() == 2);
}

TEST_CASE("CsvLog: a run that branches from an earlier checkpoint does not truncate its parent's log") {
  const TemporaryDirectory directory;
  RisingWeight parent, branch;
  for (RisingWeight* run : {&parent, &branch}) run->trainer.add(callbacks::CsvLog{directory / "log.csv"});
  parent.fit(2, directory / "early");
  parent.fit(5);
  branch.trainer.load_checkpoint(directory / "early");
  CHECK_THROWS_ERROR(branch.fit(4, directory / "branch"), "another run's file");
}

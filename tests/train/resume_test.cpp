// A run that is interrupted or killed, and then resumed, has the results of an uninterrupted one.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "support/process.hpp"
#include "train/hooks.hpp"

namespace {

data::InMemory make_samples(Index count) {
  seed(count);
  return data::InMemory{randn({count, 5}), randint(0, 3, {count})};
}

// Shuffling, dropout, a buffer, accumulation, a schedule, and every callback that has state.
struct Program {
  Program(const std::string& optimizer, Path output_directory)
      : directory(std::move(output_directory)),
        trainer(model, loss::CrossEntropy{}, optim::make(optimizer), schedule::Step{{.every = 2}}) {
    trainer.add(callbacks::Validation{validation_set, {{"accuracy", metrics::accuracy}}});
    trainer.add(callbacks::AverageWeights{{.beta = 0.7}});
    trainer.add(callbacks::ReduceOnPlateau{{.patience = 1, .min_delta = 0.05, .factor = 0.7}});
    trainer.add(callbacks::EarlyStopping{{.patience = 1000}});
    trainer.add(callbacks::SaveBest{directory / "best.safetensors"});
    trainer.add(callbacks::CsvLog{directory / "history.csv"});
  }

  void run(Index epochs, std::optional<Index> every_steps = {}) {
    trainer.fit(train, {.epochs = epochs,
                        .batch_size = 3,
                        .accumulate = 2,
                        .checkpoint = {.path = directory / "checkpoint", .resume = true, .every_steps = every_steps},
                        .interruptible = true,
                        .quiet = true});
    save(model, directory / "model.safetensors");
  }

  Path directory;
  data::InMemory validation_set = make_samples(10), train = make_samples(22);  // 4 steps per epoch
  nn::Sequential model{nn::Linear{5, 8}, nn::BatchNorm1d{8}, nn::ReLU{}, nn::Dropout{0.25}, nn::Linear{8, 3}};
  Trainer trainer;
};

// Compares every file except for its timings, and the checkpoint's last weights, which early stopping hides.
CheckResult compare_results(const Path& actual, const Path& expected) {
  for (const char* name : {"model.safetensors", "best.safetensors"}) {
    if (io::read_file(actual / name) != io::read_file(expected / name)) return {fmt::format("{} differs", name)};
  }
  if (std::ranges::count(io::read_file(actual / "history.csv"), '\n') !=
      std::ranges::count(io::read_file(expected / "history.csv"), '\n'))
    return {"the logs differ in length"};
  if (count_entries(actual) != 4) return {"there are unexpected files"};
  const auto read_state = [](const Path& directory) {
    StateDict tensors = io::read_safetensors(directory / "checkpoint").tensors;
    std::erase_if(tensors, [](const Parameter& entry) { return entry.name.ends_with("seconds"); });
    return tensors;
  };
  return is_bitwise_equal(read_state(actual), read_state(expected));
}

}  // namespace

TEST_CASE("resume: in mid-epoch or just before a schedule's drop equals an uninterrupted run, for every optimizer") {
  for (const std::string& optimizer : optim::names()) {
    INFO(optimizer);
    const TemporaryDirectory uninterrupted, resumed;
    Program(optimizer, uninterrupted.path()).run(3);
    Index completed_steps = 0;
    for (const Index interrupted_step : {1, 7, 8, 12}) {
      Program program(optimizer, resumed.path());
      if (completed_steps > 0) seed(99);
      program.trainer.add(AfterStep{[&](Trainer& trainer, Index step) {
        if (step == interrupted_step) trainer.interrupt();
      }});
      CHECK_THROWS_AS(program.run(3), Interrupted);
      CHECK(program.trainer.resumed_from_step().value_or(0) == completed_steps);
      completed_steps = interrupted_step;
    }
    Program(optimizer, resumed.path()).run(3);
    CHECK(compare_results(resumed.path(), uninterrupted.path()));
  }
}

TEST_CASE("resume: a run killed at random times is bitwise identical to an uninterrupted one") {
  const char* setting = std::getenv("LUGE_TEST_KILLS");
  const Index expected_kills = setting != nullptr ? std::stoi(setting) : 3;
  const RandomStream kill_delays{7};
  Index attempt_count = 0;
  for (const std::string& optimizer : optim::names()) {
    INFO(optimizer);
    const TemporaryDirectory uninterrupted;
    const auto start = std::chrono::steady_clock::now();
    Program(optimizer, uninterrupted.path()).run(3, 1);
    const Index microseconds = (std::chrono::steady_clock::now() - start) / std::chrono::microseconds(1);
    for (Index kill_count = 0; kill_count < expected_kills;) {
      const TemporaryDirectory resumed;
      int status = 0;
      do {
        const pid_t child = run_in_child_process([&] { Program(optimizer, resumed.path()).run(3, 1); });
        if (kill_count < expected_kills) {
          usleep(kill_delays.below(attempt_count++, microseconds / 2));
          kill(child, SIGKILL);
        }
        waitpid(child, &status, 0);
        kill_count += WIFSIGNALED(status) ? 1 : 0;
      } while (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
      REQUIRE(status == 0);
      CHECK(compare_results(resumed.path(), uninterrupted.path()));
    }
  }
}

TEST_CASE("fit: with interruptible, SIGINT and SIGTERM finish the step and save, and the handler is restored") {
  const TemporaryDirectory uninterrupted, resumed;
  Program("adam", uninterrupted.path()).run(3);
  const auto host_handler = +[](int) {};
  for (const int number : {SIGINT, SIGTERM}) {
    const auto before = std::signal(number, host_handler);
    Program program("adam", resumed.path());
    const Index interrupted_step = number == SIGINT ? 2 : 7;
    program.trainer.add(AfterStep{[&](Trainer&, Index step) {
      if (step != interrupted_step) return;
      std::raise(number);
      std::raise(number);
    }});
    const std::string message = fmt::format("interrupted after step {}", interrupted_step);
    CHECK_THROWS_ERROR(program.run(3), message, "checkpoint");
    CHECK((std::signal(number, host_handler) == host_handler));

    nn::Linear model = make_scalar_linear();
    Trainer uninterruptible{model, loss::MSE{}, optim::SGD{}};
    uninterruptible.add(AfterStep{[&](Trainer&, Index) { std::raise(number); }});
    CHECK(uninterruptible.fit(data::InMemory{ones({1, 1}, f64), ones({1}, f64)}, {.epochs = 2, .quiet = true}).size() ==
          2);
    std::signal(number, before);
  }
  Program("adam", resumed.path()).run(3);
  CHECK(compare_results(resumed.path(), uninterrupted.path()));
}

TEST_CASE("save_checkpoint: a custom loop resumes with its frozen parameters and RNG state") {
  const TemporaryDirectory directory;
  const auto train = [&](Index last_step, const Path& path) {
    seed(1);
    nn::Sequential model{nn::Linear{2, 4}, nn::Dropout{0.5}, nn::Linear{4, 1}};
    model[0].freeze();
    Trainer trainer{model, loss::MSE{}, optim::Adam{}};
    if (exists(path)) trainer.load_checkpoint(path);
    while (trainer.progress().step <= last_step) {
      if (trainer.progress().step == 3) model.freeze(false);
      trainer.optimizer().set_lr(0.01 * static_cast<double>(trainer.progress().step));
      const Tensor x = randn({3, 2});
      trainer.step(x, sum(x, 1));
      trainer.save_checkpoint(path);
    }
    return take_snapshot(model);
  };
  train(5, directory / "resumed");
  CHECK(is_bitwise_equal(train(10, directory / "resumed"), train(10, directory / "uninterrupted")));
}

TEST_CASE("resume: a multi-stage program resumes in any stage from one checkpoint path") {
  const auto train = [](const Path& path, Index interrupted_step) {
    const data::InMemory small_dataset = make_samples(4), large_dataset = make_samples(6);
    nn::Sequential model{nn::Linear{5, 4}, nn::Dropout{0.25}, nn::Linear{4, 3}};
    Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
    trainer.add(ScriptedScore{"val_loss", [](Index epoch) { return epoch == 1 ? 0 : 1.0 / epoch; }});
    trainer.add(callbacks::EarlyStopping{{.patience = 2}});
    trainer.add(callbacks::ReduceOnPlateau{{.patience = 1}});
    trainer.add(AfterStep{[&](Trainer& self, Index step) {
      if (step == interrupted_step) self.interrupt();
    }});
    model[0].freeze();
    trainer.fit(small_dataset,
                {.epochs = 50, .batch_size = 2, .checkpoint = {path, true}, .quiet = true});  // stops after 3
    model.freeze(false);
    trainer.optimizer().set_lr(0.1);
    trainer.fit(large_dataset, {.epochs = 4, .batch_size = 2, .checkpoint = {path, true}, .quiet = true});
    trainer.fit(large_dataset, {.epochs = 5, .batch_size = 2, .checkpoint = {path, true}, .quiet = true});
    CHECK(trainer.progress().step == 13);
    return trainer.optimizer().state_dict(model.parameters());
  };
  const TemporaryDirectory directory;
  for (const Index interrupted_step : {3, 6, 7, 9, 10, 12})
    CHECK_THROWS_AS(train(directory / "resumed", interrupted_step), Interrupted);
  CHECK(is_bitwise_equal(train(directory / "resumed", 0), train(directory / "uninterrupted", 0)));
}

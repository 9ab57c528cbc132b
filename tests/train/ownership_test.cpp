// Files that a run writes: other writers, failed writes, and weights that are not finite.
#include <algorithm>
#include <atomic>
#include <barrier>
#include <cmath>
#include <thread>

#include "train/hooks.hpp"

TEST_CASE("save_checkpoint: of two concurrent runs with one path, exactly one succeeds") {
  const TemporaryDirectory directory;
  for (int attempt = 0; attempt < 10; ++attempt) {
    std::barrier barrier{2};
    std::atomic<int> success_count = 0;
    const auto run = [&](std::uint64_t random_seed) {
      seed(random_seed);
      nn::Linear model{200, 200};
      Trainer trainer{model, loss::MSE{}, optim::SGD{}};
      barrier.arrive_and_wait();
      success_count +=
          throws_error([&] { trainer.save_checkpoint(directory / std::to_string(attempt)); }, {"another run"}) ? 0 : 1;
    };
    {
      const std::jthread first{run, 1}, second{run, 2};
    }
    CHECK(success_count == 1);
  }
}

TEST_CASE("CsvLog: another run's file is an error, at the start and at each write") {
  const TemporaryDirectory directory;
  const Path path = directory / "log.csv";
  const auto train = [&](Index replaced_epoch) {
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::SGD{}};
    trainer.add(callbacks::CsvLog{path});
    trainer.add(AfterEpoch{[&](Trainer&, Index epoch) {
      if (epoch == replaced_epoch) io::write_file(path, "other");
    }});
    trainer.fit(three_points, {.epochs = 3, .quiet = true});
  };
  CHECK_THROWS_ERROR(train(2), "log.csv", "another run's file");
  CHECK_THROWS_ERROR(train(0), "log.csv", "another run's file");
  CHECK(io::read_file(path) == "other");
}

TEST_CASE("fit: after a failed write, the next call brings every file up to date") {
  const TemporaryDirectory directory;
  const Path output_directory = directory / "output", moved_directory = directory / "moved";
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.add(AfterEpoch{[&](Trainer&, Index epoch) {
    if (epoch == 3) rename(output_directory, moved_directory);
  }});
  trainer.add(callbacks::SaveBest{output_directory / "best", "loss"});
  trainer.add(callbacks::CsvLog{output_directory / "log.csv"});
  std::vector<Index> notified_epochs;
  trainer.add(AfterEpoch{[&](Trainer&, Index epoch) { notified_epochs.push_back(epoch); }});
  CHECK_THROWS_ERROR(trainer.fit(three_points, make_resume_options(directory / "checkpoint", 3)), "best",
                     "cannot write");
  rename(moved_directory, output_directory);
  trainer.fit(three_points, make_resume_options(directory / "checkpoint", 3));

  CHECK(notified_epochs == std::vector<Index>{1, 2, 3});
  CHECK(std::ranges::count(io::read_file(output_directory / "log.csv"), '\n') == 4);
  for (const Path& path : {output_directory / "best", directory / "checkpoint"}) {
    nn::Linear saved = make_scalar_linear();
    load(saved, path, {.rename = [](const std::string& name) {
           return name == "weight" || name == "model.weight" ? "weight" : "";
         }});
    CHECK(is_bitwise_equal(saved.weight, model.weight));
  }
}

TEST_CASE("fit: a finished run writes its checkpoint again if the file has been deleted") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  for (int repetition = 0; repetition < 2; ++repetition) {
    trainer.fit(three_points, make_resume_options(directory / "checkpoint", 1));
    CHECK(remove(directory / "checkpoint"));
  }
}

TEST_CASE("fit: the steps of an epoch survive an error in measuring it") {
  const TemporaryDirectory directory;
  const auto train = [&](const char* name, Index failed_epoch) {
    seed(1);
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::Adam{}};
    trainer.add(ScriptedScore{"score", [&](Index epoch) {
                                require(epoch != failed_epoch, "no score");
                                return 0;
                              }});
    trainer.fit(three_points, make_resume_options(directory / name, 4));
    CHECK(trainer.resumed_from_step().value_or(9) == 9);
    return take_snapshot(model);
  };
  CHECK_THROWS_ERROR(train("resumed", 3), "no score");
  CHECK(is_bitwise_equal(train("resumed", 0), train("uninterrupted", 0)));
}

TEST_CASE("save: a tensor that has become non-finite never replaces a finite one, but a mask of -inf is saved") {
  struct Masked final : nn::Module {
    void visit(nn::Visitor& visitor) override {
      visitor.buffer("mask", mask);
      visitor.buffer("scale", scale);
    }
    Tensor mask = full({2}, -INFINITY), scale = ones({1});
  } model;
  const TemporaryDirectory directory;
  save(model, directory / "model");
  save(model, directory / "model");
  const std::string contents = io::read_file(directory / "model");
  model.scale = full({1}, INFINITY);
  CHECK_THROWS_ERROR(save(model, directory / "model"), "\"scale\" is not finite");
  CHECK(io::read_file(directory / "model") == contents);
  CHECK(count_entries(directory.path()) == 1);
}

TEST_CASE("write_file: a chain of symbolic links is followed to a file that does not exist yet") {
  const TemporaryDirectory directory;
  create_symlink(Path("second"), directory / "first");
  create_symlink(Path("target"), directory / "second");
  io::write_file(directory / "first", "text");
  CHECK(io::read_file(directory / "target") == "text");
  create_symlink(Path("loop"), directory / "loop");
  CHECK_THROWS_ERROR(io::write_file(directory / "loop", ""), "symbolic links");
}

TEST_CASE("step: a buffer that overflows is an error, and is restored") {
  nn::Sequential model{RunningMean{}, make_scalar_linear()};
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  CHECK_THROWS_ERROR(trainer.step(full({1, 1}, 1e60, f64), ones({1}, f64)), "buffer \"0.level\" is not finite");
  CHECK(model.at<RunningMean>(0).level.item() == 0);
}

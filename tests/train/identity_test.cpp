// The settings that a resumed run must share with its checkpoint, and those that it restores.
#include <set>

#include "train/hooks.hpp"

namespace {

Batch make_samples(Index count) {
  seed(5);
  return {randn({count, 1}, f64), randn({count, 1}, f64), ones({count}, f64)};
}

History resume(const Dataset& dataset, const FitOptions& options, Objective objective = loss::MSE{},
               Owned<LRSchedule> schedule = schedule::Constant{}, const OptimizerOptions& optimizer_options = {}) {
  nn::Linear model = make_scalar_linear();
  return Trainer{model, std::move(objective), optim::SGD{{}, optimizer_options}, std::move(schedule)}.fit(dataset,
                                                                                                          options);
}

}  // namespace

TEST_CASE("resume: one changed input, target or weight is an error, for any number of epochs") {
  const TemporaryDirectory directory;
  const Path path = directory / "checkpoint";
  resume(data::InMemory{make_samples(300)}, make_resume_options(path, 3, 100));
  for (const Index epochs : {2, 3, 4}) {
    for (const auto& [field, name] :
         {std::pair{&Batch::input, "inputs"}, {&Batch::target, "targets"}, {&Batch::weight, "weights"}}) {
      Batch changed = make_samples(300);
      (changed.*field).edit<double>()[171] += 0.5;
      CHECK_THROWS_ERROR(resume(data::InMemory{changed}, make_resume_options(path, epochs, 100)), name,
                         "load_checkpoint");
    }
  }
  const Batch rounded = make_samples(300).map([](const Tensor& x) { return cast(cast(x, f32), f64); });
  CHECK(resume(data::InMemory{rounded}, make_resume_options(path, 4, 100)).size() == 4);
}

TEST_CASE("resume: a fold that the option order selects is compared") {
  const TemporaryDirectory directory;
  const auto train_fold = [&](Index first_row) {
    FitOptions options = make_resume_options(directory / "checkpoint", 1);
    options.order = [=](Index) { return std::vector{first_row, first_row + 1}; };
    return resume(data::InMemory{make_samples(4)}, options);
  };
  train_fold(0);
  CHECK(train_fold(0).size() == 1);
  CHECK_THROWS_ERROR(train_fold(2), "order");
}

TEST_CASE("resume: a data set that returns other values on each read resumes") {
  const TemporaryDirectory directory;
  double counter = 0;
  const data::Samples changing{4, [&](Index) { return Batch{full({1}, counter += 0.01, f64), randn({1}, f64)}; }};
  resume(changing, make_resume_options(directory / "checkpoint", 1));
  CHECK(resume(changing, make_resume_options(directory / "checkpoint", 2)).size() == 2);
}

TEST_CASE("resume: the loss's options, the schedule's past, clipping and a finished run's batch size are compared") {
  const TemporaryDirectory directory;
  const FitOptions options = make_resume_options(directory / "checkpoint", 40);
  const auto drop_at = [](Index epoch) { return schedule::Manual{{epoch, 0.5}, {1000, 0.1}}; };
  resume(three_points, options, loss::Huber{1}, drop_at(27));
  CHECK_THROWS_ERROR(resume(three_points, options, loss::Huber{2}, drop_at(27)), "Huber(delta 1) in the checkpoint");
  CHECK_THROWS_ERROR(resume(three_points, options, loss::Huber{1}, drop_at(28)), "schedule",
                     "0.5 in the checkpoint, 1 here");
  CHECK_THROWS_ERROR(resume(three_points, options, loss::Huber{1}, drop_at(27), {.clip_norm = 1}), "clip_norm 1 here");
  CHECK_THROWS_ERROR(
      resume(three_points, make_resume_options(directory / "checkpoint", 40, 2), loss::Huber{1}, drop_at(27)),
      "samples in a step: 1 in the checkpoint, 2 here");
  CHECK(resume(three_points, options, loss::Huber{1}, schedule::Manual{{27, 0.5}}).size() == 40);
}

TEST_CASE("load_checkpoint: a run continues with another loss, schedule and clipping, and then resumes with them") {
  const TemporaryDirectory directory;
  const Path path = directory / "checkpoint";
  resume(three_points, make_resume_options(path, 2));
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::L1{}, optim::SGD{{}, {.clip_value = 3}}, schedule::Exponential{}};
  trainer.load_checkpoint(path);
  CHECK(trainer.optimizer().options().clip_value == 3);
  trainer.fit(three_points, make_resume_options(path, 3));
  CHECK(resume(three_points, make_resume_options(path, 4), loss::L1{}, schedule::Exponential{}, {.clip_value = 3})
            .size() == 4);
}

TEST_CASE("resume: groups, clipping and module modes that a callback has changed are restored") {
  const TemporaryDirectory directory;
  const auto train = [&](const char* name, Index interrupted_step) {
    seed(1);
    nn::Sequential model{nn::Linear{1, 4}, nn::Dropout{0.5}, nn::Linear{4, 1}};
    model.to(f64);
    model[1].eval();
    Trainer trainer{model, loss::MSE{}, optim::Adam{{.lr = 0.1}}};
    trainer.add(AfterStep{[&](Trainer& self, Index step) {
      if (step != 2) return;
      model[1].train();
      self.optimizer().configure(
          {.groups = {{.match = "2", .role = Role::bias, .lr_scale = 3, .weight_decay = 0.5}}, .clip_norm = 0.25});
    }});
    trainer.add(interrupt_at(interrupted_step));
    trainer.fit(three_points, make_resume_options(directory / name, 3));
    return take_snapshot(model);
  };
  CHECK_THROWS_AS(train("resumed", 4), Interrupted);
  CHECK(is_bitwise_equal(train("resumed", 0), train("uninterrupted", 0)));
}

TEST_CASE("load_checkpoint: a model in evaluation mode stays in it") {
  const TemporaryDirectory directory;
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.save_checkpoint(directory / "checkpoint");
  model.eval();
  trainer.load_checkpoint(directory / "checkpoint");
  CHECK_FALSE(model.is_training());
}

TEST_CASE("fit: the default batch size has no discontinuity, and is the whole set for L-BFGS") {
  const auto count_steps = [](Index sample_count, Owned<Optimizer> optimizer, std::optional<Index> batch_size = {}) {
    nn::Linear model = make_scalar_linear();
    return Trainer{model, loss::MSE{}, std::move(optimizer)}
        .fit(data::InMemory{make_samples(sample_count)}, {.batch_size = batch_size, .quiet = true})[0]
        .step;
  };
  CHECK(count_steps(50, optim::SGD{}) == 1);
  CHECK(count_steps(1999, optim::SGD{}) == 32);
  CHECK(count_steps(2000, optim::SGD{}) == 32);
  CHECK(count_steps(2000, optim::SGD{}, data::full_batch) == 1);
  CHECK(count_steps(2000, optim::LBFGS{}) == 1);
}

TEST_CASE("resume: with no batch_size, a run keeps that of its checkpoint") {
  const TemporaryDirectory directory;
  const data::InMemory samples{make_samples(100)};
  resume(samples, make_resume_options(directory / "checkpoint", 1, 10));
  CHECK(resume(samples, make_resume_options(directory / "checkpoint", 2, {})).back().step == 20);
}

// The files were written by the program in this test, interrupted in its second stage, by the first release of
// version 1 and of version 2.
TEST_CASE("resume: a stored two-stage run with the default batch size continues as it began") {
  const data::InMemory samples{reshape(linspace(0, 1, 100, f64), {100, 1}), full({100}, 2, f64)};
  const auto train = [&](const Path& directory, std::optional<Index> batch_size) {
    seed(1);
    nn::Linear model = make_scalar_linear();
    Trainer trainer{model, loss::MSE{}, optim::Adam{{.lr = 0.1}}};
    trainer.add(callbacks::SaveBest{directory / "best.safetensors", "loss"});
    trainer.fit(samples, make_resume_options(directory / "checkpoint.safetensors", 2, batch_size));
    save(model, directory / "stage1.safetensors");
    trainer.optimizer().set_lr(0.05);
    trainer.fit(samples, make_resume_options(directory / "checkpoint.safetensors", 6, batch_size));
    return model.weight.item();
  };
  for (const auto& [name, batch_size] : {std::pair{"stages_v1", 100}, {"stages_v2", 64}}) {
    INFO(name);
    const TemporaryDirectory stored, uninterrupted;
    copy(get_fixture_path(name), stored.path(), std::filesystem::copy_options::recursive);
    const double expected = train(uninterrupted.path(), batch_size);
    for (int repetition = 0; repetition < 2; ++repetition) {
      capture_stderr([&] { CHECK(train(stored.path(), {}) == doctest::Approx(expected).epsilon(1e-12)); });
      CHECK(io::read_file(stored / "stage1.safetensors") ==
            io::read_file(get_fixture_path(name) / "stage1.safetensors"));
    }
  }
}

TEST_CASE("fit: the bytes that a run's checkpoints take grow linearly with its epochs") {
  // Rather than train for thousands of epochs with a checkpoint each, count the writes in a late window.
  const TemporaryDirectory directory;
  const Path path = directory / "checkpoint";
  nn::Linear model = make_scalar_linear();
  Trainer trainer{model, loss::MSE{}, optim::SGD{}};
  trainer.fit(three_points, {.epochs = 8192, .quiet = true});
  std::set<std::uintmax_t> sizes;
  trainer.add(AfterEpoch{[&](Trainer&, Index) {
    if (exists(path)) sizes.insert(file_size(path));
  }});
  trainer.fit(three_points, {.epochs = 8192 + 90, .checkpoint = {path}, .quiet = true});
  CHECK(sizes.size() == 10);  // one epoch in 1 + 8192 / 1024
}

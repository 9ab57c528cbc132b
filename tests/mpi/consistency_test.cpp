// Stop requests, errors and file I/O on one rank take effect on all ranks.

#include <cmath>
#include <csignal>

#include "core/cpus.hpp"
#include "mpi/mpi_support.hpp"
#include "support/process.hpp"

namespace {

struct TrainingRun {
  explicit TrainingRun(Objective loss = loss::CrossEntropy{}) : trainer(model, std::move(loss), optim::Adam{}) {}

  History fit(FitOptions options) {
    options.batch_size = 6;
    options.quiet = true;
    return trainer.fit(dataset, options);
  }

  bool seeded = (seed(3), true);
  nn::Sequential model{nn::Linear{5, 8}, RunningMean{}, nn::Dropout{0.2}, nn::Linear{8, 3}};
  data::InMemory dataset{make_batch(24)};
  Trainer trainer;
};

const std::string last_rank = fmt::format("rank {}", mpi::size() - 1);

}  // namespace

TEST_CASE("Trainer::stop: a request on one rank stops all ranks after that step") {
  TrainingRun run;
  run.trainer.add(AfterStep{[](Trainer& trainer, Index step) {
    if (step == 6 && is_last_rank()) trainer.stop();
  }});
  CHECK(run.fit({.epochs = 5}).back().step == 6);
}

TEST_CASE("EarlyStopping: all ranks use the scores of rank 0") {
  TrainingRun run;
  run.trainer.add(ScriptedScore{"val_loss", [](Index epoch) { return std::abs(epoch - 2 - 3 * mpi::rank()); }});
  const auto& stopping = run.trainer.add(callbacks::EarlyStopping{{.patience = 2}});
  CHECK(run.fit({.epochs = 20}).size() == 4);
  CHECK(stopping.best_epoch() == 2);
  CHECK(is_equal_across_ranks(take_snapshot(run.model)));
}

TEST_CASE("Trainer::fit: a signal to one rank saves a checkpoint that resumes bitwise with no shared directory") {
  const TemporaryDirectory directory;  // one per rank
  const FitOptions options{
      .epochs = 3, .checkpoint = {.path = directory / "run", .resume = true}, .interruptible = true};
  TrainingRun interrupted;
  interrupted.trainer.add(AfterStep{[](Trainer&, Index step) {
    if (step == 6 && is_last_rank()) std::raise(SIGTERM);
  }});
  CHECK_THROWS_AS(interrupted.fit(options), Interrupted);

  TrainingRun resumed;
  resumed.fit(options);
  CHECK(resumed.trainer.resumed_from_step() == 6);
  TrainingRun uninterrupted;
  uninterrupted.fit({.epochs = 3});
  CHECK(is_bitwise_equal(take_snapshot(resumed.model), take_snapshot(uninterrupted.model)));
  TrainingRun other_run;
  CHECK_THROWS_ERROR(other_run.fit({.checkpoint = {.path = directory / "run"}}), "another run");
}

TEST_CASE("file I/O: only rank 0 prints and writes, and load broadcasts from it") {
  const TemporaryDirectory directory;
  TrainingRun run;
  run.trainer.add(callbacks::SaveBest{directory / "best/model", "loss"});
  run.trainer.add(callbacks::CsvLog{directory / "log/history.csv"});
  if (callbacks::TensorBoard::available()) run.trainer.add(callbacks::TensorBoard{directory / "log"});
  const std::string output_text =
      capture_stderr([&] { run.trainer.fit(run.dataset, {.epochs = 2, .checkpoint = {.path = directory / "run"}}); });
  save(run.model, directory / "model");
  write_report(run.trainer.history(), directory / "report");
  CHECK(output_text.empty() == (mpi::rank() > 0));
  CHECK(count_entries(directory.path()) == (mpi::rank() == 0 ? 5 : 0));

  TrainingRun other;
  load(other.model, directory / "model");
  CHECK(is_bitwise_equal(take_snapshot(other.model), take_snapshot(run.model)));
  CHECK_THROWS_ERROR(load(other.model, directory / "missing"), "missing");
}

TEST_CASE("Trainer::step: an error on one rank throws on all ranks and leaves the model unchanged") {
  enum class FailureMode : std::uint8_t { none, forward, backward, infinite };
  FailureMode failure_mode = FailureMode::none;
  TrainingRun run{[&](const Tensor& output, const Tensor& target) {
    const FailureMode local_mode = is_last_rank() ? failure_mode : FailureMode::none;
    require(local_mode != FailureMode::forward, "invalid row");
    return cross_entropy(output, target) * (local_mode == FailureMode::infinite ? INFINITY : 1);
  }};
  // Precedes the last layer, so that some all-reduces are already in flight when it throws.
  struct FailingLayer final : nn::Layer {
    explicit FailingLayer(const FailureMode& source) : failure_mode(source) {}
    Tensor forward(const Tensor& x) const override {
      return record("failing_layer", detach(x), {x}, [this](Pullback& p) {
        require(failure_mode != FailureMode::backward || !is_last_rank(), "invalid gradient");
        p.give(0, p.grad());
      });
    }
    const FailureMode& failure_mode;
  };
  run.model = nn::Sequential{nn::Linear{5, 8}, RunningMean{}, FailingLayer{failure_mode}, nn::Linear{8, 3}};
  const Batch batch = make_batch(6);
  run.trainer.step(batch);
  const StateDict before = take_snapshot(run.model);

  failure_mode = FailureMode::forward;
  CHECK_THROWS_ERROR(run.trainer.step(batch), "invalid row", is_last_rank() ? "" : last_rank);
  failure_mode = FailureMode::backward;
  CHECK_THROWS_ERROR(run.trainer.step(batch), "invalid gradient");
  failure_mode = FailureMode::infinite;
  CHECK_THROWS_AS(run.trainer.step(batch), NonFinite);
  CHECK(is_bitwise_equal(take_snapshot(run.model), before));

  failure_mode = FailureMode::none;
  run.trainer.step(batch);
  CHECK(run.trainer.progress().step == 3);
  CHECK(is_equal_across_ranks(take_snapshot(run.model)));
}

TEST_CASE("skip_non_finite: all ranks skip a step that is non-finite on one rank") {
  check_matches_single_process([] {
    nn::Sequential model = make_network();
    Batch data = make_batch(24);
    data.input.edit<float>()[17] = NAN;
    Trainer trainer{model, loss::CrossEntropy{}, optim::SGD{{.lr = 0.1}}};
    const History history =
        trainer.fit(data::InMemory{data}, {.epochs = 4, .batch_size = 6, .skip_non_finite = true, .quiet = true});
    CHECK(history.back().at("skipped_steps") == 1);
    return take_snapshot(model);
  });
}

TEST_CASE("Trainer::fit: an error in one rank's callback or dataset propagates to all ranks") {
  TrainingRun run;
  run.trainer.add(AfterStep{[](Trainer&, Index step) { require(step != 2 || !is_last_rank(), "callback error"); }});
  CHECK_THROWS_ERROR(run.fit({}), "callback error");
  const data::Samples unreadable{12, [](Index row) {
                                   require(row != 11, "unreadable file");
                                   return Batch{ones({5}), zeros({}, i64)};
                                 }};
  CHECK_THROWS_ERROR(run.trainer.fit(unreadable, {.quiet = true}), "unreadable file");
  CHECK_THROWS_ERROR(run.trainer.evaluate(unreadable), "unreadable file");
}

TEST_CASE("Trainer: mismatched calls, options, batches or models across ranks are errors") {
  TrainingRun run;
  CHECK_THROWS_ERROR(is_last_rank() ? run.trainer.evaluate(run.dataset) : run.trainer.step(make_batch(6)), "same calls",
                     last_rank + " to evaluate 24 samples");
  CHECK_THROWS_ERROR(run.fit({.epochs = 1 + mpi::rank()}), "for 1 epochs", "for 2 epochs");
  CHECK_THROWS_ERROR(run.trainer.step(full({6, 5}, mpi::rank()), zeros({6}, i64)), "step_on_share");
  run.model[0].freeze(is_last_rank());
  CHECK_THROWS_ERROR(run.trainer.step(ones({6, 5}), zeros({6}, i64)), "layout");
  nn::Linear other{2, 1 + mpi::rank()};
  CHECK_THROWS_ERROR((Trainer{other, loss::MSE{}, optim::SGD{}}), "layout");
}

TEST_CASE("Trainer::step: a parameter created during a step is an error") {
  nn::Linear model = make_scalar_linear();
  const auto add_parameter_in_loss = [&](const Batch& batch) {
    model.bias = variable(zeros({1}, f64));
    return mean(model(batch.input));
  };
  Trainer trainer{model, add_parameter_in_loss, optim::SGD{}};
  CHECK_THROWS_ERROR(trainer.step(Batch{ones({6, 1}, f64)}), "created a parameter");
}

TEST_CASE("mpi::size: a rank's forked child trains as a single process") {
  CHECK(wait_for_success(run_in_child_process(
      [] { require(mpi::size() == 1 && TrainingRun{}.fit({}).size() == 1, "the child is not single-process"); })));
}

TEST_CASE("thread_count: the cores of a host are divided among its ranks") {
  if (std::getenv("LUGE_THREADS") == nullptr) CHECK(thread_count() == std::max(1, count_usable_cpus() / mpi::size()));
}

TEST_CASE("fit: clipping that is set on one rank is an error, and weights that are changed on one become rank 0's") {
  TrainingRun run;
  run.trainer.add(AfterEpoch{[&](Trainer& trainer, Index epoch) {
    if (epoch == 1 && is_last_rank()) nn::init::constant(run.model.at<nn::Linear>(0).weight, 1);
    if (epoch == 2 && is_last_rank()) trainer.optimizer().configure({.clip_norm = 1});
  }});
  run.fit({.epochs = 2});
  CHECK(is_equal_across_ranks(run.model.state_dict()));
  CHECK_THROWS_ERROR(run.fit({.epochs = 3}), "the ranks must make the same calls", "options");
}

TEST_CASE("fit: all ranks continue after a callback has failed on one") {
  TrainingRun run;
  run.trainer.add(
      AfterEpoch{[](Trainer&, Index epoch) { require(epoch != 1 || mpi::rank() > 0, "the disk is full"); }});
  CHECK_THROWS_ERROR(run.fit({.epochs = 2}), "the disk is full");
  CHECK(run.fit({.epochs = 2}).size() == 2);
  CHECK(is_equal_across_ranks(run.model.state_dict()));
}

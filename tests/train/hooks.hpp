// Models, data and callbacks for the Trainer's tests.
#pragma once

#include "support/support.hpp"

namespace luge::test {

/// y = w * x, in float64, from w = 0.
inline nn::Linear make_scalar_linear() {
  nn::Linear model{1, 1, {.bias = false}};
  model.to(f64);
  nn::init::constant(model.weight, 0);
  return model;
}

inline const data::InMemory three_points{ones({3, 1}, f64), make_doubles({3}, {1, 2, 6})};

/// Calls a function after each step.
struct AfterStep final : Callback {
  explicit AfterStep(std::function<void(Trainer&, Index)> function) : action(std::move(function)) {}
  void on_step(Trainer& trainer, const StepRecord& record) override { action(trainer, record.step); }

  std::function<void(Trainer&, Index)> action;
};

/// Calls a function at the end of each epoch, counted from 1.
struct AfterEpoch final : Callback {
  explicit AfterEpoch(std::function<void(Trainer&, Index)> function) : action(std::move(function)) {}
  void on_epoch(Trainer& trainer, const EpochRecord& record) override { action(trainer, record.epoch); }

  std::function<void(Trainer&, Index)> action;
};

inline AfterStep interrupt_at(Index interrupted_step) {
  return AfterStep{[=](Trainer& trainer, Index step) {
    if (step == interrupted_step) trainer.interrupt();
  }};
}

inline FitOptions make_resume_options(const Path& path, Index epochs, std::optional<Index> batch_size = 1) {
  return {.epochs = epochs, .batch_size = batch_size, .checkpoint = {path, true}, .quiet = true};
}

/// Adds the score `name` to each epoch, as a function of the epoch counted from 1.
struct ScriptedScore final : Callback {
  ScriptedScore(std::string score, std::function<double(Index)> function)
      : name(std::move(score)), value(std::move(function)) {}
  void measure(Trainer& trainer, Scores& scores) override { scores[name] = value(trainer.progress().epoch + 1); }

  std::string name;
  std::function<double(Index)> value;
};

/// Returns its input, and in training mode keeps a running mean of it in a buffer, as batch norm does.
struct RunningMean final : nn::Layer {
  Tensor forward(const Tensor& x) const override {
    if (is_training()) Tensor(level).assign(0.5 * level + 0.5 * cast(mean(detach(x)), f32));
    return x;
  }
  void visit(nn::Visitor& visitor) override { visitor.buffer("level", level); }

  Tensor level = zeros({});
};

}  // namespace luge::test

#pragma once

#include <luge/autograd/parameter.hpp>
#include <luge/optim/optimizer.hpp>
#include <luge/train/history.hpp>

namespace luge {

class Trainer;

/// Observes and controls a training run: see `Trainer::add`. Each hook runs for all callbacks, in the order in which
/// they were added.
class Callback {
 public:
  virtual ~Callback() = default;

  /// After any checkpoint has been loaded.
  virtual void on_fit_begin(Trainer& /*trainer*/) {}
  /// After each update, in `fit` or by `step`.
  virtual void on_step(Trainer& /*trainer*/, const StepRecord& /*record*/) {}
  /// Adds to the scores of the epoch that is ending.
  virtual void measure(Trainer& /*trainer*/, Scores& /*scores*/) {}
  /// After `measure` of all callbacks, and before the epoch's checkpoint is written.
  virtual void on_epoch(Trainer& /*trainer*/, const EpochRecord& /*record*/) {}
  /// Before `fit` returns, even if it trained no epoch. It follows the last checkpoint, so a resumed run repeats it.
  virtual void on_fit_end(Trainer& /*trainer*/) {}
  /// When the model switches between the training weights and the evaluation weights.
  virtual void on_phase(Trainer& /*trainer*/, Optimizer::Phase /*phase*/) {}

  /// The state that a checkpoint must hold for a resumed run to equal an uninterrupted one.
  virtual StateDict state_dict() const { return {}; }
  virtual void load_state_dict(const StateDict& /*state*/) {}
  /// The options that affect the result. A `fit` that resumes with the same `.epochs` must have the same text.
  virtual std::string settings() const { return {}; }
};

/// Returns the tensor called `name`. Throws if `state` has none.
const Tensor& lookup(const StateDict& state, std::string_view name);

}  // namespace luge

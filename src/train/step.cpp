// One update of the weights.
#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

#include <luge/core/simd.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>

#include "core/scope_exit.hpp"
#include "mpi/collectives.hpp"
#include "optim/finite.hpp"
#include "train/data_parallel.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

WeightedEvaluation run_backward(const Outcome& outcome) {
  return {Evaluation{.loss = outcome.loss.item(), .gradients = backward(outcome.loss)}, *outcome.weight};
}

void require_finite(const Trainer::Impl& impl, const Evaluation& evaluation) {
  const Parameter* non_finite_gradient = optim::find_non_finite_gradient(impl.parameters, evaluation.gradients);
  if (std::isfinite(evaluation.loss) && non_finite_gradient == nullptr) return;

  std::string message = fmt::format("step {}: the loss is {:.6g}", impl.state.progress.step, evaluation.loss);
  const auto non_finite_weight = std::ranges::find_if_not(impl.parameters, all_finite, &Parameter::value);
  if (non_finite_weight != impl.parameters.end()) {
    message += fmt::format(", and \"{}\" itself is not finite", non_finite_weight->name);
  } else if (non_finite_gradient != nullptr) {
    message += fmt::format(", and the gradient of \"{}\" is not finite", non_finite_gradient->name);
  }
  throw NonFinite(message + ". The weights are those from before this step");
}

// Such as `variable(batch.input)` in a loss: nothing else refers to it, so nothing could read its update.
bool is_temporary(const Gradients::Entry& entry) { return detail::TensorAccess::node(entry.variable).unique(); }

// For a step outside any epoch. Up to one epoch's number of steps may use the next epoch's factor.
void check_step_outside_epoch(Trainer::Impl& impl) {
  TrainingState& state = impl.state;
  const Index count = state.progress.step - (state.history.empty() ? 0 : state.history.back().step);
  const Index excess = count - state.count_last_epoch_steps().value_or(1);
  // A part of a Join may begin at any step.
  if (excess > 0 && std::has_single_bit(static_cast<std::uint64_t>(excess)))
    require_no_epoch_dependence(*impl.schedule, state.progress);
  state.weights_changed_epoch = state.progress.epoch;
  state.changed_weights_hash = 0;
  impl.weights_hash.reset();
}

}  // namespace

void Trainer::Impl::refresh_parameters() {
  require_model();
  parameters = model.parameters();
  buffer_snapshot.invalidate_cache();
}

void Trainer::Impl::set_phase(Trainer& trainer, Phase phase) {
  if (std::exchange(state.phase, phase) != phase)
    notify_callbacks([&](Callback& callback) { callback.on_phase(trainer, phase); });
}

WeightedEvaluation Trainer::Impl::compute_gradients(std::span<const Batch> parts) const {
  if (parts.size() == 1) return run_backward(objective.evaluate(layer, parts[0]));
  // A part's weight is known only from its loss, so the sums are normalized at the end.
  WeightedMean loss;
  Gradients sums;
  // Keeps the sums near the size of one part's gradients, for any scale of the weights.
  double reference_weight = 0;
  for (const Batch& part : parts) {
    const Outcome outcome = objective.evaluate(layer, part, true);
    if (*outcome.weight == 0) {
      // A mean over zero weight may be NaN, so it is used only if the whole batch has weight 0.
      if (reference_weight == 0 && &part == &parts.back()) return run_backward(outcome);
      continue;
    }
    if (reference_weight == 0) reference_weight = *outcome.weight;
    loss.add(outcome.loss.item(), *outcome.weight);
    for (const auto& [variable, gradient] : backward(outcome.loss * (*outcome.weight / reference_weight)))
      sums.add(variable, gradient);
  }
  Gradients means;
  for (const auto& [variable, sum] : sums) means.add(variable, sum * (reference_weight / loss.weight));
  return {{.loss = loss.value(), .gradients = std::move(means)}, loss.weight};
}

void Trainer::Impl::require_listed_variables(const Gradients& gradients) {
  const auto has_gradient = [&](const Parameter& parameter) { return gradients.find(parameter.value) != nullptr; };
  const Index listed_count = std::ranges::count_if(parameters, has_gradient);
  if (listed_count == std::ssize(gradients) ||
      listed_count + std::ranges::count_if(gradients, is_temporary) == std::ssize(gradients))
    return;
  refresh_parameters();  // a layer may have been added, replaced or converted
  std::unordered_set<const detail::Node*> listed;
  for (const auto& [name, value] : parameters) listed.insert(internal::get_node(value));
  for (const Gradients::Entry& entry : gradients) {
    require(listed.contains(internal::get_node(entry.variable)) || is_temporary(entry),
            "the loss depends on a {} variable that the model's visit() does not list, so it would never be trained",
            entry.variable.shape());
  }
}

std::pair<double, double> Trainer::Impl::update_weights(Trainer& trainer, std::span<const Batch> parts) {
  require_model();
  const bool is_single_process = mpi::size() == 1;
  require(!is_single_process || !parts.empty(), "step: there is no batch");
  if (!is_single_process) broadcast_model_state(trainer, true);
  const auto evaluate = [&] {
    return is_single_process ? compute_gradients(parts) : compute_distributed_gradients(parts);
  };
  if (fit_options == nullptr) check_step_outside_epoch(*this);
  const double factor = schedule->factor(state.progress);
  const bool was_training = model.is_training();
  if (!was_training) model.train();
  const ScopeExit restore_mode{[&] {
    if (!was_training) model.eval();
  }};
  buffer_snapshot.capture(model);
  const auto roll_back = [&, random = random_state()] {
    buffer_snapshot.restore(model);
    if (random_state().draws != random.draws) set_random_state(random);
  };

  set_phase(trainer, Phase::training);
  optimizer->enter(Phase::training, parameters);
  const ScopeExit leave_training_phase{[&] { optimizer->enter(Phase::evaluation, parameters); }};
  try {
    const FlushDenormals flush;
    const WeightedEvaluation evaluation = evaluate();
    require_listed_variables(evaluation.gradients);
    if (std::isfinite(evaluation.loss)) buffer_snapshot.require_finite(model, state.progress.step);
    // A line search needs a deterministic function: the same dropout mask each time, and one update of the running
    // statistics per step.
    const auto reevaluate = [&]() -> Evaluation {
      roll_back();
      return evaluate();
    };
    try {
      optimizer->advance_checked(parameters, evaluation, reevaluate, factor);
    } catch (const NonFinite& error) {
      require_finite(*this, evaluation);
      throw NonFinite(fmt::format("step {}: {}", state.progress.step, error.what()));
    }
    state.schedule_samples.add(state.progress, factor);
    for (const Batch& part : parts) {
      if (part.input.rank() > 0) state.forward_batch_size = std::max(state.forward_batch_size, part.size());
    }
    state.last_lr = optimizer->lr() * factor;
    ++state.progress.step;
    return {evaluation.loss, evaluation.weight};
  } catch (...) {
    roll_back();
    throw;
  }
}

void Trainer::Impl::notify_step_callbacks(Trainer& trainer, double loss) {
  const StepRecord record{.step = state.progress.step - 1, .loss = loss, .lr = state.last_lr};
  notify_callbacks([&](Callback& callback) { callback.on_step(trainer, record); });
}

double Trainer::Impl::step(Trainer& trainer, std::span<const Batch> parts, bool is_global_batch) {
  double loss = 0;
  mpi::run_collective("end a step", [&] {
    // The program can read the weights between its steps, and must find the same ones whether or not it evaluates.
    const Phase next_phase = fit_options == nullptr || count_custom_step ? Phase::evaluation : Phase::training;
    try {
      double weight = 0;
      std::tie(loss, weight) = is_global_batch && mpi::size() > 1 ? update_weights(trainer, get_local_shard(parts))
                                                                  : update_weights(trainer, parts);
      if (count_custom_step) {
        Index row_count = 0;
        for (const Batch& part : parts) row_count += part.size();
        count_custom_step(row_count, loss, weight);
      }
      notify_step_callbacks(trainer, loss);
    } catch (...) {
      if (*model_alive) set_phase(trainer, next_phase);
      throw;
    }
    set_phase(trainer, next_phase);
  });
  return loss;
}

double Trainer::step(std::span<const Batch> parts) { return impl_->step(*this, parts, true); }

double Trainer::step_on_share(const Batch& shard) {
  return impl_->step(*this, std::span(&shard, shard.input.defined() && shard.size() > 0 ? 1 : 0), false);
}

double Trainer::step(const Batch& batch) { return step(std::span(&batch, 1)); }

double Trainer::step(const Tensor& input, const Tensor& target) { return step(Batch{input, target}); }

}  // namespace luge

// An optimizer's step. With moderate gradients, learning rate and state, no built-in rule can overflow, and the update
// runs in place. Otherwise it runs after a snapshot, so that an overflow can be rolled back.
#include <algorithm>
#include <cmath>
#include <utility>

#include <luge/autograd/record.hpp>
#include <luge/core/random.hpp>
#include <luge/core/simd.hpp>
#include <luge/ops/math.hpp>
#include <luge/optim/optimizer.hpp>

#include "autograd/tensor_internal.hpp"
#include "core/scope_exit.hpp"
#include "optim/clip.hpp"
#include "optim/finite.hpp"

namespace luge {
namespace {

Optimizer::State copy_state(Optimizer::State state) {
  state.weight = internal::make_copy(state.weight);
  for (Tensor& slot : state.slots) slot = slot.defined() ? internal::make_copy(slot) : slot;
  return state;
}

void restore_state(Optimizer::State& state, Optimizer::State snapshot) {
  state.weight.assign(snapshot.weight);
  snapshot.weight = state.weight;
  state = std::move(snapshot);
}

[[noreturn]] void throw_non_finite_update(std::string_view optimizer, std::string_view parameter) {
  fail(
      "{}: the weight or optimizer state of \"{}\" is not finite after the update. The weights have changed: restore "
      "them from a checkpoint",
      optimizer, parameter);
}

}  // namespace

void Optimizer::apply_updates(std::span<const ParameterUpdate> pending_updates, const Parameters& parameters,
                              double factor) {
  optim::GradientClipper clipper(options_);
  for (const ParameterUpdate& pending : pending_updates) clipper.accumulate_norm(*pending.gradient);
  const bool checks_results = is_elementwise();
  for (const auto& [parameter, state, gradient] : pending_updates) {
    const bool needs_no_copy = !clipper.is_active() && gradient->order() == state->weight.order();
    const Tensor prepared =
        needs_no_copy ? Tensor{} : internal::ensure_layout(clipper(*gradient), state->weight.order());
    update({.state = *state,
            .gradient = needs_no_copy ? *gradient : prepared,
            .lr = lr_ * factor * state->lr_scale,
            .weight_decay = state->weight_decay,
            .t = state->updates + 1,
            .parameter = *parameter,
            .parameters = parameters});
    ++state->updates;
    if (!checks_results) state->is_bounded = optim::is_state_bounded(*state);
  }
}

void Optimizer::step(const Parameters& parameters, const Gradients& gradients, double factor) try {
  const bool is_checked = std::exchange(bounded_gradients_, nullptr) == &gradients;
  const std::span<const ParameterUpdate> pending_updates = begin_step(parameters, gradients, factor);
  const NoGrad no_grad;
  const FlushDenormals flush;

  bool is_bounded = is_checked || optim::are_gradients_bounded(gradients, lr_ * factor);
  for (const auto& [parameter, state, gradient] : pending_updates) {
    if (!state->is_bounded) state->is_bounded = optim::is_state_bounded(*state);
    const double max_coefficient = std::max(1.0, lr_ * factor) * std::max({1.0, state->lr_scale, state->weight_decay});
    is_bounded = is_bounded && state->is_bounded && max_coefficient < 0x1p20;
  }
  std::vector<State> snapshots;
  for (const auto& [parameter, state, gradient] : is_bounded ? pending_updates.first(0) : pending_updates) {
    if (!all_finite(*gradient)) {
      throw NonFinite(
          fmt::format("{}: the gradient of \"{}\" is not finite. The weights are unchanged", name(), parameter->name));
    }
    if (!optim::is_state_finite(*state)) {
      throw NonFinite(
          fmt::format("{}: the weight or optimizer state of \"{}\" is not finite. The weights are unchanged", name(),
                      parameter->name));
    }
    snapshots.push_back(copy_state(*state));
  }

  apply_updates(pending_updates, parameters, factor);

  const auto failed = std::ranges::find_if(
      pending_updates, [](const ParameterUpdate& pending) { return !optim::is_state_finite(*pending.state); });
  if (failed != pending_updates.end()) {
    if (snapshots.empty()) throw_non_finite_update(name(), failed->parameter->name);
    for (std::size_t i = 0; i < pending_updates.size(); ++i)
      restore_state(*pending_updates[i].state, std::move(snapshots[i]));
    throw NonFinite(fmt::format(
        "{}: the update of \"{}\" overflows {}: its weight or optimizer state would not be finite. Lower lr or set "
        "clip_norm. The weights are unchanged",
        name(), failed->parameter->name, failed->gradient->dtype()));
  }
  enter(Phase::evaluation, parameters);
} catch (...) {
  enter(Phase::evaluation, parameters);
  throw;
}

double Optimizer::step(const Parameters& parameters, FunctionRef<Tensor()> loss, double factor) try {
  const auto evaluate = [&] {
    const Tensor value = loss();
    Gradients gradients = backward(value);
    return Evaluation{.loss = value.item(), .gradients = std::move(gradients)};
  };
  const RandomState rng_state = random_state();
  const auto reevaluate = [&] {
    set_random_state(rng_state);  // a line search needs a deterministic loss, even with dropout
    return evaluate();
  };
  enter(Phase::training, parameters);
  const Evaluation evaluation = evaluate();
  advance_checked(parameters, evaluation, reevaluate, factor);
  return evaluation.loss;
} catch (...) {
  enter(Phase::evaluation, parameters);
  throw;
}

void Optimizer::advance(const Parameters& parameters, const Evaluation& evaluation,
                        FunctionRef<Evaluation()> /*evaluate*/, double factor) {
  step(parameters, evaluation.gradients, factor);
}

void Optimizer::advance_checked(const Parameters& parameters, const Evaluation& evaluation,
                                FunctionRef<Evaluation()> evaluate, double factor) {
  const bool is_bounded = optim::are_gradients_bounded(evaluation.gradients, lr_ * factor);
  const Parameter* non_finite_parameter =
      is_bounded ? nullptr : optim::find_non_finite_gradient(parameters, evaluation.gradients);
  if (non_finite_parameter != nullptr || !std::isfinite(evaluation.loss)) {
    throw NonFinite(fmt::format(
        "{}: the loss is {:.6g}{}. The weights are unchanged", name(), evaluation.loss,
        non_finite_parameter ? fmt::format(", and the gradient of \"{}\" is not finite", non_finite_parameter->name)
                             : ""));
  }
  bounded_gradients_ = is_bounded ? &evaluation.gradients : nullptr;
  const ScopeExit reset{[&] { bounded_gradients_ = nullptr; }};
  advance(parameters, evaluation, evaluate, factor);
  if (is_bounded && bounded_gradients_ == nullptr) return;  // `step` has run, and has checked its results

  // An override of `advance` may write to the weights itself.
  for (const Parameter& parameter : parameters) {
    ParameterState& state = get_parameter_state(parameter);
    if (state.frozen || !state.weight.requires_grad() || evaluation.gradients.find(state.weight) == nullptr) continue;
    state.is_bounded = false;
    if (!optim::is_state_finite(state)) throw_non_finite_update(name(), parameter.name);
  }
}

}  // namespace luge

#include <fnmatch.h>

#include <algorithm>
#include <utility>

#include <luge/core/settings.hpp>
#include <luge/ops/creation.hpp>
#include <luge/optim/optimizer.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {
namespace {

bool matches_group(const ParameterGroup& group, const Parameter& parameter) {
  const auto matches_name = [&](const auto& entry) {
    const auto matches_pattern = [&](const std::string& pattern) {
      return fnmatch(pattern.c_str(), entry.name.c_str(), 0) == 0;
    };
    return group.role.value_or(entry.role) == entry.role &&
           (matches_pattern(group.match) || matches_pattern(group.match + ".*"));
  };
  return matches_name(parameter) || std::ranges::any_of(parameter.aliases, matches_name);
}

void check_options(std::string_view optimizer_name, const OptimizerOptions& options) {
  const CheckSettings check(optimizer_name);
  check.positive("clip_norm", options.clip_norm.value_or(1)).positive("clip_value", options.clip_value.value_or(1));
  for (const ParameterGroup& group : options.groups) {
    check.non_negative("a group's lr_scale", group.lr_scale.value_or(1))
        .non_negative("a group's weight_decay", group.weight_decay.value_or(0));
  }
}

}  // namespace

Tensor& Optimizer::State::slot(std::size_t index) {
  while (slots.size() <= index) slots.push_back(zeros_like(weight));
  return slots[index];
}

double& Optimizer::State::scalar(std::size_t index) {
  if (scalars.size() <= index) scalars.resize(index + 1);
  return scalars[index];
}

Optimizer::Optimizer(std::string_view name, double lr, double weight_decay, OptimizerOptions options)
    : lr_(lr), weight_decay_(weight_decay), options_(std::move(options)) {
  CheckSettings(name).non_negative("lr", lr).non_negative("weight_decay", weight_decay);
  check_options(name, options_);
}

void Optimizer::set_lr(double lr) {
  CheckSettings(name()).non_negative("lr", lr);
  lr_ = lr;
}

void Optimizer::configure(OptimizerOptions options) {
  check_options(name(), options);
  options_ = std::move(options);
  groups_checked_ = false;
  for (ParameterState& state : states_) state.groups_applied = false;
}

// State is keyed by tensor, not by name, so two models can share an optimizer. `hint` is always correct if each step
// passes the same parameter list.
std::size_t Optimizer::find_state(const Tensor& weight, std::size_t hint) const {
  if (hint < states_.size() && states_[hint].weight.is(weight)) return hint;
  const auto found = state_indices_.find(internal::get_node(weight));
  return found == state_indices_.end() ? states_.size() : found->second;
}

void Optimizer::rebuild_state_indices() {
  state_indices_.clear();
  for (std::size_t index = 0; index < states_.size(); ++index)
    state_indices_.emplace(internal::get_node(states_[index].weight), index);
}

void Optimizer::apply_groups(const Parameter& parameter, ParameterState& state) const {
  state.lr_scale = 1;
  state.weight_decay = weight_decay_;
  state.frozen = false;
  state.groups_applied = true;
  for (const ParameterGroup& group : options_.groups) {
    if (!matches_group(group, parameter)) continue;
    state.lr_scale = group.lr_scale.value_or(state.lr_scale);
    state.weight_decay = group.weight_decay.value_or(state.weight_decay);
    state.frozen = group.frozen.value_or(state.frozen);
  }
}

Optimizer::ParameterState& Optimizer::get_parameter_state(const Parameter& parameter) {
  require(parameter.value.is_variable(), "parameter \"{}\" is not trainable: it was not created by variable()",
          parameter.name);
  const std::size_t index = find_state(parameter.value, next_state_index_);
  if (index == states_.size()) {
    states_.emplace_back().weight = parameter.value;
    state_indices_.emplace(internal::get_node(parameter.value), index);
  }
  next_state_index_ = index + 1;
  ParameterState& state = states_[index];
  if (!state.groups_applied) apply_groups(parameter, state);
  return state;
}

std::span<const Optimizer::ParameterUpdate> Optimizer::begin_step(const Parameters& parameters,
                                                                  const Gradients& gradients, double factor) {
  CheckSettings("the schedule").non_negative("factor", factor);
  if (!groups_checked_) {
    for (const ParameterGroup& group : options_.groups) {
      if (std::ranges::none_of(parameters, [&](const Parameter& parameter) { return matches_group(group, parameter); }))
        fail("{}: the group \"{}\" matches no parameter{}", name(), group.match, group.role ? " with its role" : "");
    }
    groups_checked_ = true;
  }
  // A parameter that only this optimizer still references cannot be passed again.
  const auto is_orphaned = [](const ParameterState& state) {
    return detail::TensorAccess::node(state.weight).unique();
  };
  if (std::erase_if(states_, is_orphaned) > 0) rebuild_state_indices();
  // Appending a state must not invalidate the pointers in `pending_updates_`.
  if (const std::size_t capacity = states_.size() + parameters.size(); capacity > states_.capacity())
    states_.reserve(std::max(capacity, 2 * states_.size()));
  next_state_index_ = 0;

  ++step_id_;
  pending_updates_.clear();
  bool has_trainable = false;
  for (const Parameter& parameter : parameters) {
    ParameterState& state = get_parameter_state(parameter);
    if (std::exchange(state.last_step_id, step_id_) == step_id_ || state.frozen || !state.weight.requires_grad())
      continue;
    has_trainable = true;
    if (const Tensor* gradient = gradients.find(state.weight))
      pending_updates_.push_back({&parameter, &state, gradient});
  }
  const auto has_gradient = [&](const Parameter& parameter) { return gradients.find(parameter.value) != nullptr; };
  if (has_trainable && pending_updates_.empty() && gradients.size() > 0 &&
      std::ranges::none_of(parameters, has_gradient)) {
    fail("{}: the loss depends on none of these parameters. Call parameters() again after to() or replace()", name());
  }
  return pending_updates_;
}

}  // namespace luge

// The settings that may change during a run: as text to compare, and as tensors to restore.
#include <fmt/ranges.h>

#include <cmath>
#include <set>

#include "train/state_dict.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

// A model that is in evaluation mode as a whole trains in training mode as a whole, so it lists nothing.
std::vector<std::string> list_evaluating_modules(nn::Module& model) {
  std::vector<std::string> paths;
  if (!model.is_training()) return paths;
  nn::Visitor::walk(model, {.module = [&](const std::string& path, const nn::Module& module) {
                      if (!module.is_training()) paths.push_back(path);
                    }});
  return paths;
}

std::string join_or_none(const std::vector<std::string>& items) {
  return items.empty() ? "none" : fmt::format("{}", fmt::join(items, ", "));
}

// An option that is not set is stored as -1, which no option accepts.
template <class Value>
double encode_option(const std::optional<Value>& option) {
  return option ? static_cast<double>(*option) : -1;
}

template <class Value>
std::optional<Value> decode_option(double value) {
  if (value == -1) return std::nullopt;
  if constexpr (!std::same_as<Value, double>)
    require(value >= 0 && value < 256, "the parameter group option {} is out of range [0, 256)", value);
  return static_cast<Value>(value);
}

}  // namespace

std::string describe_options(const OptimizerOptions& options) {
  std::vector<std::string> items;
  const auto add_option = [&](std::string_view name, const auto& option) {
    if (option) items.push_back(fmt::format("{} {}", name, encode_option(option)));
  };
  add_option("clip_norm", options.clip_norm);
  add_option("clip_value", options.clip_value);
  for (const ParameterGroup& group : options.groups) {
    items.push_back(fmt::format("group {:?}", group.match));
    add_option("role", group.role);
    add_option("lr_scale", group.lr_scale);
    add_option("weight_decay", group.weight_decay);
    add_option("frozen", group.frozen);
  }
  return join_or_none(items);
}

Description Trainer::Impl::describe_mutable_settings() const {
  std::vector<std::string> frozen;
  for (const auto& [name, value] : model.parameters()) {
    if (!value.requires_grad()) frozen.push_back(name);
  }
  return {{"lr", fmt::format("{}", optimizer->lr())},
          {"frozen", join_or_none(frozen)},
          {optimizer_options_key, describe_options(optimizer->options())},
          {module_modes_key, join_or_none(list_evaluating_modules(model))}};
}

StateDict Trainer::Impl::save_mutable_settings() const {
  const OptimizerOptions& options = optimizer->options();
  std::vector<std::string> patterns;
  patterns.reserve(options.groups.size());
  for (const ParameterGroup& group : options.groups) patterns.push_back(group.match);
  StateDict tensors{make_scalar_entry("options.clip_norm", encode_option(options.clip_norm)),
                    make_scalar_entry("options.clip_value", encode_option(options.clip_value)),
                    {"options.group_patterns", encode_texts(patterns)},
                    make_table("options.groups", options.groups,
                               [](const ParameterGroup& group) {
                                 return std::array{encode_option(group.role), encode_option(group.lr_scale),
                                                   encode_option(group.weight_decay), encode_option(group.frozen)};
                               }),
                    {"options.evaluating_modules", encode_texts(list_evaluating_modules(model))},
                    make_scalar_entry("options.evaluation_batch_size", evaluation_batch_size.value_or(0))};
  for (const auto& [name, value] : parameters) {
    if (!value.requires_grad()) tensors.push_back(make_scalar_entry("frozen." + name, true));
  }
  return tensors;
}

OptimizerOptions read_optimizer_options(const StateDict& tensors) {
  OptimizerOptions options{.clip_norm = decode_option<double>(get_scalar<double>(tensors, "options.clip_norm")),
                           .clip_value = decode_option<double>(get_scalar<double>(tensors, "options.clip_value"))};
  const auto rows = read_rows<double, 4>(tensors, "options.groups");
  const std::vector<std::string> patterns = decode_texts(lookup(tensors, "options.group_patterns"));
  require(patterns.size() == rows.size(), "there are {} patterns for {} groups", patterns.size(), rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto [role, lr_scale, weight_decay, frozen] = rows[i];
    options.groups.push_back({patterns[i], decode_option<Role>(role), decode_option<double>(lr_scale),
                              decode_option<double>(weight_decay), decode_option<bool>(frozen)});
  }
  return options;
}

void restore_module_modes(nn::Module& model, const StateDict& tensors) {
  const std::vector<std::string> paths = decode_texts(lookup(tensors, "options.evaluating_modules"));
  if (paths == list_evaluating_modules(model)) return;  // a model in evaluation mode stays in it
  const std::set<std::string> evaluating(paths.begin(), paths.end());
  nn::Visitor::walk(model, {.module = [&](const std::string& path, nn::Module& module) {
                      module.train(!evaluating.contains(path));
                    }});
}

}  // namespace luge

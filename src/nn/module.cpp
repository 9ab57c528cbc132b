#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include <luge/nn/module.hpp>

#include "autograd/tensor_internal.hpp"
#include "core/thread_context.hpp"
#include "nn/convert.hpp"
#include "nn/walk.hpp"

namespace luge::nn {

void Visitor::walk(Module& root, const Actions& actions) { Visitor(actions, "").child("", root); }

std::string Visitor::make_path(std::string_view name) const {
  return path_.empty() || name.empty() ? path_ + std::string(name) : path_ + '.' + std::string(name);
}

void Visitor::child(std::string_view name, Module& module) {
  Visitor child_visitor(actions_, make_path(name));
  if (actions_.module) actions_.module(child_visitor.path_, module);
  module.visit(child_visitor);
}

void Visitor::parameter(std::string_view name, Tensor& value, Role role) {
  if (!value.defined() || !actions_.parameter) return;
  const std::string path = make_path(name);
  require(value.is_variable(),
          "parameter \"{}\" is not trainable: create it with variable(), or register it as a buffer", path);
  actions_.parameter(path, value, role);
}

void Visitor::buffer(std::string_view name, Tensor& value) {
  if (value.defined() && actions_.buffer) actions_.buffer(make_path(name), value);
}

Parameters Module::parameters() const {
  Parameters entries;
  std::unordered_map<const detail::Node*, std::size_t> indices;
  std::map<Role, std::size_t> last_alias_owners;  // for each role whose last entry so far is an alias
  walk_const(*this, {.parameter = [&](const std::string& path, const Tensor& value, Role role) {
    const auto [found, is_new] = indices.emplace(internal::get_node(value), entries.size());
    if (is_new) {
      entries.push_back({path, value, role});
      last_alias_owners.erase(role);
    } else {
      entries[found->second].aliases.push_back({path, role});
      last_alias_owners[role] = found->second;
    }
  }});
  for (const auto& [role, index] : last_alias_owners) {
    auto& aliases = entries[index].aliases;
    std::ranges::find_last(aliases, role, &Parameter::Alias::role).front().is_last_of_role = true;
  }
  return entries;
}

StateDict Module::buffers() const {
  StateDict entries;
  walk_const(*this,
             {.buffer = [&](const std::string& path, const Tensor& value) { entries.push_back({path, value}); }});
  return entries;
}

Index Module::parameter_count() const {
  Index count = 0;
  for (const Parameter& parameter : parameters()) count += parameter.value.numel();
  return count;
}

void Module::train(bool mode) {
  Visitor::walk(*this, {.module = [mode](const std::string&, Module& module) { module.training_ = mode; }});
}

bool Module::is_training() const { return training_ && !thread_modes.is_inferring; }

void Module::to(DType dtype) {
  require(is_floating(dtype), "Module::to: dtype must be float32 or float64, got {}", dtype);
  // All tensors are converted before any is replaced, so an error changes nothing. Tied tensors stay tied.
  std::unordered_map<const void*, Tensor> converted_tensors;
  std::vector<std::pair<Tensor*, Tensor>> replacements;
  const auto convert = [&](const std::string& path, Tensor& value, bool is_parameter) {
    if (!is_floating(value.dtype()) || value.dtype() == dtype) return;
    Tensor& result = converted_tensors[is_parameter ? static_cast<const void*>(internal::get_node(value))
                                                    : internal::get_bytes(value)];
    if (!result.defined() || result.shape() != value.shape() || result.order() != value.order()) {
      result = convert_checked(path, value, dtype);
      if (is_parameter) {
        result = variable(std::move(result));
        result.set_requires_grad(value.requires_grad());
      }
    }
    replacements.emplace_back(&value, result);
  };
  Visitor::walk(*this, {.parameter = [&](const std::string& path, Tensor& value, Role) { convert(path, value, true); },
                        .buffer = [&](const std::string& path, Tensor& value) { convert(path, value, false); }});
  for (auto& [target, value] : replacements) *target = std::move(value);
}

void Module::freeze(bool frozen) {
  Visitor::walk(*this,
                {.parameter = [=](const std::string&, Tensor& value, Role) { value.set_requires_grad(!frozen); }});
}

Inference::Inference() : was_inferring_(std::exchange(thread_modes.is_inferring, true)) {}

Inference::~Inference() { thread_modes.is_inferring = was_inferring_; }

}  // namespace luge::nn

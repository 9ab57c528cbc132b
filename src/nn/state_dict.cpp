#include <map>
#include <set>

#include <luge/nn/module.hpp>

#include "autograd/tensor_internal.hpp"
#include "nn/convert.hpp"
#include "nn/walk.hpp"

namespace luge::nn {
namespace {

std::map<std::string, Tensor> index_by_name(const StateDict& state, const LoadOptions& options) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [source_name, value] : state) {
    const std::string name = options.rename ? options.rename(source_name) : source_name;
    if (options.rename && name.empty()) continue;
    require(value.defined(), "\"{}\" is undefined", source_name);
    require(tensors.emplace(name, value).second, "\"{}\" occurs twice in the state dict", name);
  }
  return tensors;
}

// Tied tensors have the same key.
auto get_storage_key(const Tensor& x) { return std::pair(internal::get_bytes(x), x.numel()); }

// Files from Keras, JAX and old versions of PyTorch lack `num_batches_tracked`, and no output depends on it.
bool is_batch_counter(const std::string& name, const Tensor& value) {
  return value.dtype() == i64 && ("." + name).ends_with(".num_batches_tracked");
}

struct PendingCopy {
  std::string name;
  Tensor target;
  Tensor source;  // in the memory layout of `target`
};

}  // namespace

StateDict Module::state_dict() const {
  StateDict state;
  std::set<std::string> names;
  const auto add_entry = [&](const std::string& path, const Tensor& value, Role role = Role::unspecified) {
    require(names.insert(path).second, "the model registers two tensors under the name \"{}\"", path);
    state.push_back({path, value, role});
  };
  walk_const(*this, {.parameter = add_entry, .buffer = add_entry});
  return state;
}

LoadReport Module::load_state_dict(const StateDict& state, const LoadOptions& options) {
  std::map<std::string, Tensor> unused = index_by_name(state, options);
  const StateDict model_state = state_dict();
  std::set<decltype(get_storage_key({}))> provided_keys;
  for (const auto& [name, target] : model_state) {
    if (unused.contains(name)) provided_keys.insert(get_storage_key(target));
  }

  LoadReport report;
  std::string mismatches;
  std::map<decltype(get_storage_key({})), PendingCopy> copies;
  for (const auto& [name, target] : model_state) {
    const auto found = unused.extract(name);
    if (!found) {
      if (provided_keys.contains(get_storage_key(target)) || is_batch_counter(name, target)) continue;
      report.missing.push_back(name);
      mismatches += fmt::format("\n  \"{}\" is missing", name);
    } else if (const Tensor& source = found.mapped();
               source.shape() != target.shape() || is_floating(source.dtype()) != is_floating(target.dtype())) {
      report.misshapen.push_back(name);
      mismatches += fmt::format("\n  \"{}\" is {} {}, but the model's is {} {}", name, source.dtype(), source.shape(),
                                target.dtype(), target.shape());
    } else {
      const Tensor values = internal::ensure_layout(convert_checked(name, source, target.dtype()), target.order());
      const auto [copy, is_new] = copies.emplace(get_storage_key(target), PendingCopy{name, target, values});
      require(is_new || internal::get_byte_view(values) == internal::get_byte_view(copy->second.source),
              "\"{}\" and \"{}\" are tied in the model, but are given different values", copy->second.name, name);
    }
  }
  for (const auto& [name, value] : unused) {
    report.unexpected.push_back(name);
    mismatches += fmt::format("\n  \"{}\" is not in the model", name);
  }
  // Loading no tensor at all is an error, even if `options.strict` is false.
  require(mismatches.empty() || (!options.strict && !copies.empty()), "{} the model:{}",
          options.strict ? "the weights do not fit" : "none of the weights fits", mismatches);
  // A source may alias another tensor of the model, for example when `rename` swaps two layers.
  for (auto& [key, copy] : copies) {
    if (get_storage_key(copy.source) != key && copies.contains(get_storage_key(copy.source)))
      copy.source = internal::make_copy(copy.source);
  }
  for (auto& [key, copy] : copies) copy.target.assign(copy.source);
  return report;
}

}  // namespace luge::nn

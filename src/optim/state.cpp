// Saving and loading an optimizer's state.
#include <algorithm>
#include <map>
#include <unordered_set>

#include <luge/ops/shape.hpp>
#include <luge/optim/optimizer.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {

StateDict Optimizer::state_dict(const Parameters& parameters) const {
  const std::string rule = name();
  StateDict saved{{"rule", tensor({rule.size()}, std::vector<std::uint8_t>(rule.begin(), rule.end()))},
                  {"lr", tensor<double>({}, {lr_})}};
  std::vector<bool> is_saved(states_.size());
  std::size_t index = 0;
  for (const auto& [key, value] : parameters) {
    index = find_state(value, index);
    if (index == states_.size() || is_saved[index] || states_[index].updates == 0) continue;
    is_saved[index] = true;
    const State& state = states_[index];
    saved.push_back({key + ".step", tensor<Index>({}, {state.updates})});
    if (!state.scalars.empty()) saved.push_back({key + ".scalars", tensor({state.scalars.size()}, state.scalars)});
    for (std::size_t slot = 0; slot < state.slots.size(); ++slot)
      saved.push_back({fmt::format("{}.slot{}", key, slot), clone(state.slots[slot])});
  }
  return saved;
}

void Optimizer::load_state_dict(const Parameters& parameters, const StateDict& state) {
  std::map<std::string, Tensor> unused;
  for (const auto& [key, value] : state)
    require(unused.emplace(key, value).second, "{}: the state has a duplicate key \"{}\"", name(), key);
  const auto rule = unused.extract("rule");
  const auto lr = unused.extract("lr");
  require(rule && lr && rule.mapped().dtype() == u8, "{}: this is not an optimizer's state: it has no \"{}\"", name(),
          lr ? "rule" : "lr");
  const auto name_bytes = rule.mapped().to_vector<std::uint8_t>();
  const std::string saved_by(name_bytes.begin(), name_bytes.end());
  require(saved_by == name(), "{}: the state was saved by another optimizer, {}", name(), saved_by);

  std::vector<ParameterState> loaded;
  for (const auto& [key, weight] : parameters) {
    const auto step = unused.extract(key + ".step");
    if (!step) continue;
    require(weight.is_variable(), "parameter \"{}\" is not trainable: it was not created by variable()", key);
    const Tensor& count = step.mapped();
    require(count.dtype() == i64 && count.numel() == 1 && count.item() > 0 && count.item() < 0x1p62,
            "{}: \"{}\" is not a count of steps: expected one positive int64", name(), step.key());
    ParameterState& entry = loaded.emplace_back();
    entry.weight = weight;
    entry.updates = *count.data<Index>();
    if (const auto scalars = unused.extract(key + ".scalars")) entry.scalars = scalars.mapped().to_vector<double>();
    while (const auto slot = unused.extract(fmt::format("{}.slot{}", key, entry.slots.size()))) {
      const Tensor& value = slot.mapped();
      require(value.shape() == weight.shape() && value.dtype() == weight.dtype(),
              "{}: \"{}\" is {} {}, but its parameter is {} {}", name(), slot.key(), value.dtype(), value.shape(),
              weight.dtype(), weight.shape());
      entry.slots.push_back(internal::make_copy(value, value.shape(), weight.order()));
    }
  }
  if (!unused.empty()) fail("{}: the state's key \"{}\" matches no parameter", name(), unused.begin()->first);
  set_lr(lr.mapped().item());
  // Another model that shares this optimizer keeps its state.
  std::unordered_set<const detail::Node*> replaced;
  for (const Parameter& parameter : parameters) replaced.insert(internal::get_node(parameter.value));
  std::erase_if(states_,
                [&](const ParameterState& entry) { return replaced.contains(internal::get_node(entry.weight)); });
  std::ranges::move(loaded, std::back_inserter(states_));
  rebuild_state_indices();
}

}  // namespace luge

#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>
#include <luge/train/callbacks.hpp>
#include <luge/train/trainer.hpp>

#include "train/state_dict.hpp"

namespace luge::callbacks {

AverageWeights::AverageWeights(AverageWeightsOptions options) : options_(options) {
  CheckSettings("AverageWeights").below_one("beta", options.beta).positive("first_step", options.first_step);
}

// Null for a parameter that is new, or whose shape or dtype has changed.
AverageWeights::Entry* AverageWeights::find_average(const Parameter& parameter) {
  const auto found = entries_.find(parameter.name);
  if (found == entries_.end()) return nullptr;
  const Tensor& average = found->second.average.raw();
  if (average.shape() == parameter.value.shape() && average.dtype() == parameter.value.dtype()) return &found->second;
  entries_.erase(found);
  return nullptr;
}

void AverageWeights::on_step(Trainer& trainer, const StepRecord& record) {
  if (record.step < options_.first_step) return;
  for (const Parameter& parameter : trainer.parameters()) {
    if (!parameter.value.requires_grad()) {
      entries_.erase(parameter.name);  // a frozen parameter stays bitwise identical
      continue;
    }
    Entry* entry = find_average(parameter);
    if (entry == nullptr)
      entry = &entries_.emplace(parameter.name, Entry{WeightedAverage<Tensor>{{.beta = options_.beta}}}).first->second;
    // An earlier callback may have evaluated after this step, which swaps the average into the model.
    entry->average.add(entry->trained.defined() ? entry->trained : parameter.value);
    if (entry->trained.defined()) Tensor(parameter.value).assign(entry->average.value());
  }
}

void AverageWeights::on_phase(Trainer& trainer, Optimizer::Phase phase) {
  for (Parameter& parameter : trainer.model().parameters()) {
    Entry* entry = find_average(parameter);
    if (entry == nullptr) continue;
    if (phase == Optimizer::Phase::evaluation) {
      entry->trained = clone(detach(parameter.value));
      parameter.value.assign(entry->average.value());
    } else if (sum(parameter.value != entry->average.value()).item() > 0) {
      entries_.erase(parameter.name);  // other weights have been loaded, so training continues from those
    } else if (entry->trained.defined()) {
      parameter.value.assign(std::exchange(entry->trained, {}));
    }
  }
}

StateDict AverageWeights::state_dict() const {
  StateDict state{make_scalar_entry("beta", options_.beta)};
  for (const auto& [name, entry] : entries_) {
    state.push_back({"average." + name, entry.average.raw()});
    state.push_back(make_scalar_entry("count." + name, entry.average.count()));
    if (entry.trained.defined()) state.push_back({"trained." + name, entry.trained});
  }
  return state;
}

void AverageWeights::load_state_dict(const StateDict& state) {
  const auto beta = get_scalar<double>(state, "beta");
  require(beta == options_.beta, "beta is {} in the checkpoint, but {} here", beta, options_.beta);
  entries_.clear();
  for (const auto& [name, raw_average] : filter_by_prefix(state, "average."))
    entries_.emplace(name, Entry{{{.beta = beta}, raw_average, get_count(state, "count." + name)}});
  for (const auto& [name, trained] : filter_by_prefix(state, "trained.")) {
    require(entries_.contains(name), "the state dict has no \"average.{}\"", name);
    entries_.at(name).trained = trained;
  }
}

std::string AverageWeights::settings() const { return fmt::format("first_step {}", options_.first_step); }

}  // namespace luge::callbacks

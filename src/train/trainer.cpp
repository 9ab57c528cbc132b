#include <algorithm>

#include <luge/train/trainer.hpp>

#include "train/trainer_impl.hpp"

namespace luge {

Trainer::Trainer(nn::Module& model, Objective loss, Owned<Optimizer> optimizer, Owned<LRSchedule> schedule)
    : impl_(new Impl{.model = model,
                     .model_alive = model.presence(),
                     .layer = dynamic_cast<const nn::Layer*>(&model),
                     .objective = std::move(loss),
                     .optimizer = std::move(optimizer),
                     .schedule = std::move(schedule),
                     .state = {.shuffle_stream = next_random_stream()}}) {
  require(impl_->layer != nullptr || impl_->objective.sees_whole_batch(),
          "Trainer: {} is not a nn::Layer, so the loss must be a function that takes the Batch and runs the model",
          short_name(typeid(model)));
  impl_->refresh_parameters();
  impl_->broadcast_model_state(*this, false);
  impl_->state.initial_settings = impl_->describe_mutable_settings();
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

Callback& Trainer::add(Owned<Callback> callback) { return *impl_->callbacks.emplace_back(std::move(callback)); }

void Trainer::stop() { impl_->stop_requested = true; }
void Trainer::interrupt() { impl_->interrupt_requested = true; }

nn::Module& Trainer::model() {
  impl_->require_model();
  return impl_->model;
}

const Parameters& Trainer::parameters() const { return impl_->parameters; }
Optimizer& Trainer::optimizer() { return *impl_->optimizer; }
const Progress& Trainer::progress() const { return impl_->state.progress; }
const History& Trainer::history() const { return impl_->state.history; }
const FitOptions* Trainer::fit_options() const { return impl_->fit_options; }
std::optional<Index> Trainer::resumed_from_step() const { return impl_->resumed_from_step; }

bool Trainer::Impl::needs_fingerprints() const {
  return (fit_options != nullptr && !fit_options->checkpoint.path.empty()) ||
         std::ranges::any_of(callbacks,
                             [](const Owned<Callback>& callback) { return !callback->state_dict().empty(); });
}

bool Trainer::Impl::track_data(const std::string& prefix, const DataFingerprint& fingerprint) {
  DataSource& source = state.data_sources[prefix];
  const bool has_changed = !source.fingerprint.list_differences(fingerprint).empty();
  source = {fingerprint, has_changed ? state.progress.epoch : source.changed_epoch};
  return has_changed;
}

void Trainer::Impl::update_weights_hash() {
  weights_hash = *model_alive ? std::optional(hash_weights(model.parameters())) : std::nullopt;
}

bool Trainer::Impl::detect_changed_weights() {
  const std::optional<Index> previous_hash = weights_hash;
  if (!previous_hash) return false;
  update_weights_hash();
  if (weights_hash == previous_hash) return false;
  state.weights_changed_epoch = state.progress.epoch;
  state.changed_weights_hash = weights_hash.value_or(0);
  return true;
}

}  // namespace luge

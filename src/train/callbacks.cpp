#include <algorithm>

#include <luge/train/callbacks.hpp>

#include "mpi/collectives.hpp"
#include "train/state_dict.hpp"
#include "train/trainer_impl.hpp"

namespace luge::callbacks {

Validation::Validation(data::Source dataset, Metrics metrics, std::string prefix)
    : dataset_(std::move(dataset)), metrics_(std::move(metrics)), prefix_(std::move(prefix)) {
  require(dataset_->size() > 0, "Validation: the data set is empty");
}

void Validation::on_fit_begin(Trainer& trainer) {
  Trainer::Impl& impl = get_impl(trainer);
  if (prefix_.empty() || impl.state.has_finished(impl.fit_options->epochs) || !impl.needs_fingerprints()) return;
  DataFingerprint fingerprint = compute_fingerprint(*dataset_);
  mpi::synchronize_ranks("compare the validation set");
  mpi::broadcast(fingerprint);
  impl.track_data(prefix_, fingerprint);
}

void Validation::measure(Trainer& trainer, Scores& scores) {
  for (const auto& [name, value] : trainer.measure(*dataset_, metrics_))
    require(scores.emplace(prefix_ + name, value).second, "Validation: \"{}{}\" is measured twice", prefix_, name);
}

Monitor::Monitor(const char* score) : name(score) {
  const std::string_view suffix = std::string_view(name).substr(name.rfind('_') + 1);
  const auto has_suffix_in = [&](std::initializer_list<std::string_view> suffixes) {
    return std::ranges::contains(suffixes, suffix);
  };
  goal = has_suffix_in({"accuracy", "precision", "recall", "f1", "r2"}) ? Goal::maximize : Goal::minimize;
  require(goal == Goal::maximize || has_suffix_in({"loss", "error", "mae", "mse", "rmse"}),
          "Monitor: \"{0}\" needs a goal: {{\"{0}\", callbacks::Goal::maximize}}, or Goal::minimize", name);
}

bool Watch::observe(const EpochRecord& record) {
  const double cost = record.at(monitor_.name) * (monitor_.goal == Goal::minimize ? 1 : -1);
  ++stalled_epoch_count_;
  if (cost < improvement_baseline_ - min_delta_) {
    improvement_baseline_ = cost;
    stalled_epoch_count_ = 0;
  }
  if (!(cost < best_)) return false;
  best_ = cost;
  best_epoch_ = record.epoch;
  return true;
}

bool Watch::observe(const Trainer& trainer, const EpochRecord& record) {
  reset_if_stale(trainer);
  if (!observe(record)) return false;
  best_weights_hash_ = hash_weights(get_impl(trainer).model.parameters());
  return true;
}

bool Watch::reset_if_stale(const Trainer& trainer) {
  const TrainingState& state = get_impl(trainer).state;
  Index data_changed_epoch = 0;  // of the longest prefix that matches, which is the last
  for (const auto& [prefix, source] : state.data_sources) {
    if (prefix.empty() ? monitor_.name == "loss" : monitor_.name.starts_with(prefix))
      data_changed_epoch = source.changed_epoch;
  }
  const bool has_other_weights =
      best_epoch_ <= state.weights_changed_epoch && best_weights_hash_ != state.changed_weights_hash;
  if (best_epoch_ == 0 || (!has_other_weights && best_epoch_ > data_changed_epoch)) return false;
  reset();
  return true;
}

void Watch::require_finite_score() const {
  require(best_epoch_ > 0 || stalled_epoch_count_ == 0,
          "\"{}\" has been NaN or infinite in all {} epochs, so none of them is the best", monitor_.name,
          stalled_epoch_count_);
}

bool Watch::runs_out_of(Index patience) {
  if (stalled_epoch_count_ < patience) return false;
  require_finite_score();
  stalled_epoch_count_ = 0;
  return true;
}

// The score's name is part of a key, so that a Watch of another score rejects this state.
StateDict Watch::state_dict() const {
  return {make_scalar_entry("best." + monitor_.name, best_), make_scalar_entry("to_beat", improvement_baseline_),
          make_scalar_entry("best_epoch", best_epoch_), make_scalar_entry("waited", stalled_epoch_count_),
          make_scalar_entry("best_weights_hash", best_weights_hash_)};
}

void Watch::load_state_dict(const StateDict& state) {
  reset();
  best_epoch_ = get_count(state, "best_epoch");
  stalled_epoch_count_ = get_count(state, "waited");
  if (best_epoch_ == 0) return;  // there is no score yet, so a misspelled monitor can be corrected
  best_ = get_scalar<double>(state, "best." + monitor_.name);
  improvement_baseline_ = get_scalar<double>(state, "to_beat");
  // Format version 1 has none.
  if (find_entry(state, "best_weights_hash")) best_weights_hash_ = get_scalar<Index>(state, "best_weights_hash");
}

EarlyStopping::EarlyStopping(const EarlyStoppingOptions& options)
    : options_(options), watch_(options.monitor, options.min_delta) {
  CheckSettings("EarlyStopping").positive("patience", options.patience).non_negative("min_delta", options.min_delta);
}

void EarlyStopping::on_epoch(Trainer& trainer, const EpochRecord& record) {
  if (watch_.reset_if_stale(trainer)) best_weights_.clear();
  if (watch_.observe(trainer, record) && options_.restore_best)
    best_weights_ = clone_state_dict(trainer.model().state_dict());
  if (watch_.runs_out_of(options_.patience)) trainer.stop();
}

void EarlyStopping::on_fit_end(Trainer& trainer) {
  if (watch_.reset_if_stale(trainer)) best_weights_.clear();
  watch_.require_finite_score();
  if (options_.restore_best && !best_weights_.empty()) trainer.model().load_state_dict(best_weights_);
}

StateDict EarlyStopping::state_dict() const {
  StateDict state = watch_.state_dict();
  append_with_prefix(state, "model.", best_weights_);
  return state;
}

void EarlyStopping::load_state_dict(const StateDict& state) {
  watch_.load_state_dict(state);
  best_weights_ = filter_by_prefix(state, "model.");
}

ReduceOnPlateau::ReduceOnPlateau(const ReduceOnPlateauOptions& options)
    : options_(options), watch_(options.monitor, options.min_delta) {
  CheckSettings("ReduceOnPlateau")
      .positive("patience", options.patience)
      .non_negative("min_delta", options.min_delta)
      .positive("factor", options.factor)
      .below_one("factor", options.factor)
      .non_negative("min_lr", options.min_lr);
}

void ReduceOnPlateau::on_epoch(Trainer& trainer, const EpochRecord& record) {
  watch_.observe(trainer, record);
  Optimizer& optimizer = trainer.optimizer();
  if (watch_.runs_out_of(options_.patience) && optimizer.lr() > options_.min_lr)
    optimizer.set_lr(std::max(optimizer.lr() * options_.factor, options_.min_lr));
}

std::string EarlyStopping::settings() const {
  return fmt::format("patience {}, min_delta {}, restore_best {}", options_.patience, options_.min_delta,
                     options_.restore_best);
}

std::string ReduceOnPlateau::settings() const {
  return fmt::format("patience {}, min_delta {}, factor {}, min_lr {}", options_.patience, options_.min_delta,
                     options_.factor, options_.min_lr);
}

}  // namespace luge::callbacks

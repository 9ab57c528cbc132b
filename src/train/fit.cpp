// The steps of an epoch: over the batches of a data set, or in a custom loop.
#include <algorithm>

#include <luge/data/loader.hpp>

#include "core/scope_exit.hpp"
#include "mpi/collectives.hpp"
#include "train/class_labels.hpp"
#include "train/epoch_loop.hpp"

namespace luge {
namespace {

// One call of `fit`.
class FitLoop {
 public:
  FitLoop(Trainer& trainer, const Dataset& dataset, const FitOptions& options)
      : trainer_(trainer),
        impl_(get_impl(trainer)),
        state_(impl_.state),
        dataset_(dataset),
        options_(options),
        loop_(trainer, options) {
    require(dataset.size() > 0, "the data set is empty");
    CheckSettings("fit")
        .positive("batch_size", options.batch_size.value_or(1))
        .positive("accumulate", options.accumulate);
  }

  History run() {
    mpi::synchronize_ranks(fmt::format("fit {} samples for {} epochs in steps of {}", dataset_.size(), options_.epochs,
                                       compute_step_size(choose_batch_size(state_, false))));
    return loop_.run(
        &dataset_, [&](const TrainingState& saved) { return list_batch_differences(saved); }, [&] { train_epoch(); });
  }

 private:
  static constexpr Index max_batch_size = Index{1} << 31;  // so that two such sizes can be multiplied

  Index choose_batch_size(const TrainingState& state, bool is_resumed) const {
    if (options_.batch_size) return std::min(*options_.batch_size, max_batch_size);
    if (state.dataset_size == dataset_.size() && state.batch_size > 0 && (is_resumed || state.is_default_batch_size))
      return std::min(state.batch_size, max_batch_size);
    return impl_.optimizer->needs_deterministic_loss() ? max_batch_size : data::default_batch_size(dataset_.size());
  }

  // Each batch is that of a whole step, so accumulating changes neither the order nor the augmentation.
  Index compute_step_size(Index batch_size) const { return batch_size * std::min(options_.accumulate, max_batch_size); }

  // The size may change between epochs, but a finished run is not the result of another size.
  std::string list_batch_differences(const TrainingState& saved) const {
    const Index step_size = compute_step_size(choose_batch_size(saved, true));
    if (saved.epoch.step_count > 0) {
      return format_difference("the samples in a step of the unfinished epoch", saved.epoch.batch_size,
                               std::min(step_size, saved.epoch.sample_count));
    }
    if (!saved.has_finished(options_.epochs) || saved.step_size == 0) return "";
    return format_difference("the samples in a step", std::min(saved.step_size, saved.dataset_size),
                             std::min(step_size, saved.dataset_size));
  }

  void prepare_first_epoch() {
    const Index batch_size = choose_batch_size(state_, loop_.has_resumed());
    if (std::exchange(state_.batch_size, batch_size) != batch_size) state_.forward_batch_size = 0;
    state_.is_default_batch_size = !options_.batch_size;
    state_.step_size = compute_step_size(batch_size);
    state_.dataset_size = dataset_.size();
    // The model's outputs keep their classes, unless it must learn other classes or may have been made for these.
    const Index known_count = std::ssize(state_.class_names);
    const Shape last_shape = impl_.parameters.empty() ? Shape{} : impl_.parameters.back().value.shape();
    const bool has_further_outputs =
        std::ssize(dataset_.class_names()) < known_count && last_shape.rank() > 0 && last_shape[0] == known_count;
    labeled_dataset_.emplace(dataset_, state_.class_names);
    if (known_count == 0 || labeled_dataset_->find_unknown_class() ||
        (state_.weights_changed_epoch == state_.progress.epoch && !has_further_outputs)) {
      state_.class_names = dataset_.class_names();
      labeled_dataset_.emplace(dataset_, state_.class_names);
    }
  }

  std::optional<std::vector<Index>> compute_order() const {
    if (!options_.order) return std::nullopt;
    std::vector<Index> rows = options_.order(state_.progress.epoch);
    mpi::synchronize_ranks("broadcast the sample order");
    mpi::broadcast(rows);
    return rows;
  }

  void train_epoch() {
    if (!labeled_dataset_) prepare_first_epoch();
    EpochState& epoch = state_.epoch;
    // A complete epoch has already sampled its order.
    if (epoch.is_complete) return loop_.begin_epoch(epoch.step_count);
    const data::Loader batches(*labeled_dataset_, {.batch_size = state_.step_size,
                                                   .random = state_.shuffle_stream.fork(state_.progress.epoch),
                                                   .order = compute_order(),
                                                   .share = {mpi::rank(), mpi::size()}});
    // An epoch that an error or an interruption left unfinished continues, unless its batches are no longer the same.
    const EpochState new_epoch{.sample_count = batches.samples(),
                               .batch_size = std::min(state_.step_size, batches.samples())};
    if (epoch.sample_count != new_epoch.sample_count || epoch.batch_size != new_epoch.batch_size) epoch = new_epoch;
    loop_.begin_epoch(batches.size());
    for (const Batch& batch : batches.from(epoch.step_count)) {
      take_step(batch, batches.size());
      if (!loop_.continue_after_step(epoch.step_count == batches.size())) break;
    }
  }

  std::span<const Batch> split_batch(const Batch& batch) {
    if (!batch.input.defined()) return {};
    const Index row_count = ceil_div(state_.batch_size, mpi::size());
    if (batch.size() <= row_count) return {&batch, 1};
    parts_.clear();
    for (Index first = 0; first < batch.size(); first += row_count) {
      parts_.push_back(batch.map([&](const Tensor& x) {
        require(
            x.rank() > 0 && x.size(0) == batch.size(),
            "fit: accumulate splits each tensor of a batch along its first axis, but one of shape {} has no row for "
            "each of the {} samples. Pass the parts to step() in run_epochs, as a std::vector<Batch>",
            x.shape(), batch.size());
        return slice(x, 0, first, first + row_count);
      }));
    }
    return parts_;
  }

  void take_step(const Batch& batch, Index steps_per_epoch) {
    EpochState& epoch = state_.epoch;
    std::pair<double, double> loss_and_weight;
    try {
      loss_and_weight = impl_.update_weights(trainer_, split_batch(batch));
    } catch (const NonFinite& error) {
      if (!options_.skip_non_finite) throw;
      if (epoch.skipped_count + 1 == steps_per_epoch)
        throw NonFinite(fmt::format("no step of the epoch is finite: {}", error.what()));
      ++epoch.skipped_count;
      ++epoch.step_count;
      ++state_.progress.step;
      return;
    }
    const auto [loss, weight] = loss_and_weight;
    loop_.count_step(std::min(epoch.batch_size, epoch.sample_count - epoch.step_count * epoch.batch_size), loss,
                     weight);
    impl_.notify_step_callbacks(trainer_, loss);
  }

  Trainer& trainer_;
  Trainer::Impl& impl_;
  TrainingState& state_;
  const Dataset& dataset_;
  const FitOptions& options_;
  EpochLoop loop_;
  std::optional<RelabeledDataset> labeled_dataset_;
  std::vector<Batch> parts_;
};

}  // namespace

History Trainer::fit(const Dataset& dataset, const FitOptions& options) {
  History history;
  mpi::run_collective("end fit", [&] { history = FitLoop(*this, dataset, options).run(); });
  return history;
}

History Trainer::run_epochs(FunctionRef<void(Index)> train_epoch, const LoopOptions& options) {
  History history;
  mpi::run_collective("end run_epochs", [&] {
    CheckSettings("run_epochs").positive("steps_per_epoch", options.steps_per_epoch.value_or(1));
    require(!options.checkpoint.every_steps,
            "run_epochs: checkpoint.every_steps is not supported, since a custom loop resumes only at the start of an "
            "epoch");
    const FitOptions fit_options{.epochs = options.epochs,
                                 .checkpoint = options.checkpoint,
                                 .interruptible = options.interruptible,
                                 .quiet = options.quiet};
    EpochLoop loop(*this, fit_options);
    TrainingState& state = impl_->state;
    // A custom loop cannot continue in mid-epoch, so after an error there the run reloads its checkpoint.
    if (options.checkpoint.resume && state.epoch.step_count > 0 && !state.epoch.is_complete)
      impl_->owned_checkpoints.erase(make_canonical(options.checkpoint.path));
    const auto count_step = [&](Index sample_count, double loss, double weight) {
      state.epoch.sample_count += std::max<Index>(sample_count, 1);
      loop.count_step(sample_count, loss, weight);
    };
    history = loop.run(nullptr, {}, [&] {
      if (!state.epoch.is_complete) state.epoch = {};
      loop.begin_epoch(options.steps_per_epoch ? options.steps_per_epoch : state.count_last_epoch_steps());
      if (state.epoch.is_complete) return;
      impl_->count_custom_step = count_step;
      const ScopeExit stop_counting{[&] { impl_->count_custom_step = {}; }};
      train_epoch(state.progress.epoch);
      require(state.epoch.step_count > 0, "run_epochs: the function took no step in epoch {}",
              state.progress.epoch + 1);
      const Index expected_count = options.steps_per_epoch.value_or(state.epoch.step_count);
      require(std::abs(state.epoch.step_count - expected_count) <= 1 + expected_count / 10,
              "run_epochs: epoch {} took {} steps, but steps_per_epoch is {}, so the schedule has the wrong length",
              state.progress.epoch + 1, state.epoch.step_count, expected_count);
    });
  });
  return history;
}

}  // namespace luge

#include "train/epoch_loop.hpp"

#include <algorithm>

#include "io/guarded_write.hpp"
#include "mpi/collectives.hpp"
#include "train/history_columns.hpp"

namespace luge {

EpochLoop::EpochLoop(Trainer& trainer, const FitOptions& options)
    : trainer_(trainer),
      impl_(get_impl(trainer)),
      state_(impl_.state),
      options_(options),
      checkpoint_(options.checkpoint),
      quiet_(options.quiet || mpi::rank() > 0) {
  require(impl_.fit_options == nullptr, "fit: another call of fit is in progress on this Trainer");
  CheckSettings("fit")
      .positive("epochs", options.epochs)
      .positive("checkpoint.every_epochs", checkpoint_.every_epochs)
      .positive("checkpoint.every_steps", checkpoint_.every_steps.value_or(1));
  require(!checkpoint_.path.empty() || (!checkpoint_.resume && !checkpoint_.every_steps),
          "fit: checkpoint.resume or checkpoint.every_steps is set, but the checkpoint has no path");
  impl_.fit_options = &options;
}

EpochLoop::~EpochLoop() {
  impl_.fit_options = nullptr;
  state_.progress.total_steps = state_.progress.total_epochs = std::nullopt;
}

History EpochLoop::run(const Dataset* dataset, FunctionRef<std::string(const TrainingState&)> list_batch_differences,
                       FunctionRef<void()> train_epoch) {
  if (options_.interruptible) signals_.emplace();
  impl_.refresh_parameters();
  impl_.broadcast_model_state(trainer_, false);
  StageRequest request{.epochs = options_.epochs, .list_batch_differences = list_batch_differences};
  if (state_.progress.step == 1 && !impl_.resumed_from_step)
    state_.initial_settings = impl_.describe_mutable_settings();
  if (!checkpoint_.path.empty()) {
    request.settings = impl_.describe_mutable_settings();
    request.weights = compute_fingerprint(impl_.parameters);
    for (const auto& [name, callback] : name_callbacks(impl_)) {
      if (std::string settings = callback->settings(); !settings.empty())
        request.settings["callback " + name] = std::move(settings);
    }
  }
  request.settings["epochs"] = std::to_string(options_.epochs);
  request.settings["step"] = std::to_string(state_.progress.step);
  if (dataset != nullptr) {
    request.data.sample_count = static_cast<double>(dataset->size());
    if (impl_.needs_fingerprints()) request.data = compute_fingerprint(*dataset, options_.order);
  }
  mpi::synchronize_ranks("compare the data set");
  mpi::broadcast(request.data);
  const bool has_other_weights = impl_.detect_changed_weights();
  if (!checkpoint_.path.empty()) open_checkpoint(request);
  if (!state_.has_finished(options_.epochs)) {
    begin_stage(request);
  } else if (!has_resumed_ && !impl_.pending_callback) {
    const bool has_other_data = !state_.data_sources[""].fingerprint.list_differences(request.data).empty();
    require(!has_other_weights && !has_other_data,
            "fit: this Trainer has finished .epochs = {} with {}, so it would not train. .epochs is the total over "
            "all calls: raise it, or use a new Trainer for a new run",
            options_.epochs, has_other_data ? "another data set" : "other weights");
  }

  try {
    run_epochs(request, train_epoch);
  } catch (...) {
    if (*impl_.model_alive) impl_.set_phase(trainer_, Phase::evaluation);
    impl_.update_weights_hash();
    throw;
  }
  impl_.update_weights_hash();
  History history = state_.history;
  if (const auto stage = state_.stages.find(options_.epochs); impl_.skipped_stage && stage != state_.stages.end())
    std::erase_if(history, [&](const EpochRecord& record) { return record.step > stage->second.last_step; });
  return history;
}

void EpochLoop::open_checkpoint(const StageRequest& request) {
  const Path& path = checkpoint_.path;
  bool is_from_other_run = false;
  mpi::run_on_root("open a checkpoint", [&] {
    io::make_folder(path.parent_path());
    lock_.emplace(make_canonical(path), "lock", io::LockFile::IfLocked::throw_error);
    if (!checkpoint_.resume) impl_.require_ownership(path);
    is_from_other_run = impl_.is_from_other_run(path);
    has_checkpoint_file_ = io::read_checksum(path, 0).has_value();
  });
  mpi::broadcast(is_from_other_run);
  mpi::broadcast(has_checkpoint_file_);
  impl_.fit_checkpoint_path = make_canonical(path);
  if (!is_from_other_run) return;
  impl_.resume(path, request);
  has_resumed_ = true;
  log_message("resuming from {} after step {}\n", path.string(), state_.progress.step - 1);
}

void EpochLoop::begin_stage(const StageRequest& request) {
  require(!impl_.skipped_stage,
          "fit: the model has the weights of a later stage, since the previous fit's checkpoint is unavailable. Resume "
          "from the same checkpoint path, or call load_checkpoint to continue from the later stage");
  // Another Trainer may continue the run whose earlier stage was skipped.
  if (const auto path = io::skipped_stage.lock(); path && *path == impl_.fit_checkpoint_path) io::skipped_stage.reset();
  impl_.is_behind_checkpoint = false;
  if (request.data.sample_count > 0 && impl_.track_data("", request.data)) state_.epoch = {};
  if (state_.stage_settings["epochs"] == request.settings.at("epochs")) return;
  state_.stage_settings = request.settings;
  state_.data_sources[stage_weights_key].fingerprint = request.weights;
}

void EpochLoop::run_epochs(const StageRequest& request, FunctionRef<void()> train_epoch) {
  const auto record_stage_if_finished = [&] {
    if (impl_.stop_requested || state_.progress.epoch == options_.epochs)
      state_.stages[options_.epochs] = {state_.history.back().step, request.data};
  };
  if (!impl_.pending_callback) impl_.stop_requested = false;
  impl_.notify_callbacks([&](Callback& callback) { callback.on_fit_begin(trainer_); });
  if (impl_.pending_callback) {
    notify_epoch_callbacks();
    record_stage_if_finished();
  } else if (state_.has_finished(options_.epochs)) {
    log_message("nothing to do: {} epochs are finished, and {}\n", state_.progress.epoch,
                state_.progress.epoch < options_.epochs ? std::string("the run was stopped there")
                                                        : fmt::format(".epochs = {} is the total", options_.epochs));
  }
  while (!state_.has_finished(options_.epochs)) {
    train_epoch();
    finish_epoch();
    record_stage_if_finished();
    // Each checkpoint holds the whole history, so a fixed interval would make a long run's cost quadratic.
    const Index epoch = state_.progress.epoch, interval = checkpoint_.every_epochs;
    const bool is_due = epoch % interval == 0 && epoch / interval % (1 + epoch / 1024 / interval) == 0;
    save_or_interrupt(is_due || state_.has_finished(options_.epochs));
  }
  if (!checkpoint_.path.empty() && !impl_.is_behind_checkpoint)
    mpi::run_on_root("save a checkpoint", [&] { impl_.save_if_outdated(checkpoint_.path); });
  signals_.reset();
  impl_.set_phase(trainer_, Phase::evaluation);
  impl_.notify_callbacks([&](Callback& callback) { callback.on_fit_end(trainer_); });
}

void EpochLoop::begin_epoch(std::optional<Index> steps_per_epoch) {
  Progress& progress = state_.progress;
  const EpochState& epoch = state_.epoch;
  progress.total_epochs = options_.epochs;
  progress.total_steps = steps_per_epoch.transform([&](Index step_count) {
    const Index epoch_count = std::min(options_.epochs - progress.epoch, (Index{1} << 56) / step_count);
    return progress.step - 1 - epoch.step_count + epoch_count * step_count;
  });
  if (std::exchange(is_first_epoch_, false))
    state_.extension_count +=
        state_.schedule_samples.check_extension(*impl_.schedule, progress, state_.extension_count);
  impl_.stop_requested |= epoch.stop_requested;
  bar_.emplace(progress.epoch + 1, options_.epochs, epoch.sample_count,
               std::min(epoch.step_count * epoch.batch_size, epoch.sample_count), quiet_);
  earlier_seconds_ = epoch.seconds;
}

void EpochLoop::count_step(Index sample_count, double loss, double weight) {
  bar_->advance(sample_count, loss, state_.last_lr);
  ++state_.epoch.step_count;
  state_.epoch.loss.add(loss, weight);
}

bool EpochLoop::continue_after_step(bool is_last_step) {
  synchronize_stop_requests();
  if (impl_.stop_requested || is_last_step) return false;
  save_or_interrupt(false);
  return true;
}

// The epoch's steps are saved if measuring fails.
Scores EpochLoop::measure_epoch() {
  Scores scores;
  if (options_.skip_non_finite) scores["skipped_steps"] = static_cast<double>(state_.epoch.skipped_count);
  const RandomState random = random_state();
  try {
    mpi::run_collective("measure an epoch", [&] {
      impl_.notify_callbacks([&](Callback& callback) { callback.measure(trainer_, scores); });
    });
    mpi::broadcast(scores);  // so that the callbacks of all ranks make the same decisions
    for (const auto& [name, value] : scores) {
      check_score_name(name);
      require(!std::ranges::contains(field_names, name), "the score name \"{}\" is reserved for a field of EpochRecord",
              name);
    }
  } catch (const std::exception&) {
    set_random_state(random);
    if (checkpoint_.path.empty()) throw;
    const std::exception_ptr cause = std::current_exception();
    try {
      save_checkpoint();
    } catch (const Error& error) {
      log_message("{}\n", error.what());  // `cause` is the one to report, and the next fit retries the write
    }
    std::rethrow_exception(cause);
  }
  return scores;
}

void EpochLoop::finish_epoch() {
  synchronize_stop_requests();
  state_.epoch.is_complete = true;
  state_.epoch.stop_requested = impl_.stop_requested;
  EpochRecord record{.epoch = state_.progress.epoch + 1,
                     .step = state_.progress.step - 1,
                     .loss = state_.epoch.loss.value(),
                     .lr = state_.last_lr,
                     .seconds = earlier_seconds_ + bar_->get_elapsed_seconds()};
  bar_->erase();
  impl_.set_phase(trainer_, Phase::evaluation);
  // Callbacks are about to write files, which a restarted run recognizes as its own only if it resumes.
  if (checkpoint_.resume && !has_checkpoint_file_ && !impl_.callbacks.empty()) save_checkpoint();
  record.scores = measure_epoch();
  mpi::broadcast(record.seconds);
  state_.history.push_back(record);
  state_.epoch = {};
  ++state_.progress.epoch;
  bar_->finish(record);
  impl_.pending_callback = 0;
  notify_epoch_callbacks();
}

// If one callback throws, the next fit notifies those after it.
void EpochLoop::notify_epoch_callbacks() {
  const EpochRecord record = state_.history.back();
  std::size_t& index = *impl_.pending_callback;
  while (index < impl_.callbacks.size()) impl_.callbacks[index++]->on_epoch(trainer_, record);
  synchronize_stop_requests();  // throws if a callback has failed on another rank
  impl_.pending_callback.reset();
  if (!impl_.callbacks.empty())
    impl_.broadcast_model_state(trainer_, false);  // one may have changed the weights on one rank
}

// A request to stop or to interrupt on any rank applies to all.
void EpochLoop::synchronize_stop_requests() {
  interrupted_ = impl_.interrupt_requested || (signals_ && SignalHandlerScope::is_signaled());
  if (mpi::size() == 1) return;
  for (const mpi::SyncPayload& requests :
       mpi::synchronize_ranks("continue fit", {impl_.stop_requested ? 1. : 0., interrupted_ ? 1. : 0.})) {
    impl_.stop_requested |= requests[0] > 0;
    interrupted_ |= requests[1] > 0;
  }
}

void EpochLoop::save_checkpoint() {
  if (state_.epoch.step_count > 0) state_.epoch.seconds = earlier_seconds_ + bar_->get_elapsed_seconds();
  mpi::run_on_root("save a checkpoint", [&] { impl_.save(checkpoint_.path); });
  has_checkpoint_file_ = true;
}

void EpochLoop::save_or_interrupt(bool is_epoch_due) {
  const bool is_step_due = checkpoint_.every_steps && (state_.progress.step - 1) % *checkpoint_.every_steps == 0;
  if (!is_epoch_due && !is_step_due && !interrupted_) return;
  const bool has_path = !checkpoint_.path.empty();
  if (has_path) save_checkpoint();
  synchronize_stop_requests();
  if (!interrupted_) return;
  if (state_.epoch.step_count > 0) state_.epoch.seconds = earlier_seconds_ + bar_->get_elapsed_seconds();
  impl_.interrupt_requested = false;
  throw Interrupted(fmt::format("interrupted after step {}{}", state_.progress.step - 1,
                                has_path ? "; the run is saved in " + checkpoint_.path.string() : ""));
}

}  // namespace luge

#pragma once

#include "io/lock_file.hpp"
#include "train/progress_bar.hpp"
#include "train/signals.hpp"
#include "train/trainer_impl.hpp"

namespace luge {

/// The logic common to `fit` and `run_epochs`: resuming, callbacks, the history, checkpoints and interruption.
class EpochLoop {
 public:
  EpochLoop(Trainer& trainer, const FitOptions& options);
  EpochLoop(const EpochLoop&) = delete;
  ~EpochLoop();

  /// `train_epoch` calls `begin_epoch`, and takes the epoch's remaining steps. `dataset` is null for a custom loop.
  History run(const Dataset* dataset, FunctionRef<std::string(const TrainingState&)> list_batch_differences,
              FunctionRef<void()> train_epoch);

  /// Whether `run` has loaded a checkpoint.
  bool has_resumed() const { return has_resumed_; }
  void begin_epoch(std::optional<Index> steps_per_epoch);
  void count_step(Index sample_count, double loss, double weight);
  /// Returns whether the epoch continues. If so, writes a checkpoint that is due, and throws if interrupted.
  bool continue_after_step(bool is_last_step);

 private:
  template <class... Args>
  void log_message(fmt::format_string<const Args&...> format, const Args&... arguments) const {
    if (!quiet_) std::fputs(fmt::format(format, arguments...).c_str(), stderr);
  }

  void open_checkpoint(const StageRequest& request);
  void begin_stage(const StageRequest& request);
  void run_epochs(const StageRequest& request, FunctionRef<void()> train_epoch);
  Scores measure_epoch();
  void finish_epoch();
  void notify_epoch_callbacks();
  void synchronize_stop_requests();
  void save_checkpoint();
  void save_or_interrupt(bool is_epoch_due);

  Trainer& trainer_;
  Trainer::Impl& impl_;
  TrainingState& state_;
  const FitOptions& options_;
  const CheckpointOptions& checkpoint_;
  bool quiet_;
  bool has_resumed_ = false;
  bool has_checkpoint_file_ = false;
  bool is_first_epoch_ = true;
  bool interrupted_ = false;
  std::optional<SignalHandlerScope> signals_;
  std::optional<io::LockFile> lock_;
  std::optional<ProgressBar> bar_;
  double earlier_seconds_ = 0;  // spent on this epoch before the run was interrupted
};

}  // namespace luge

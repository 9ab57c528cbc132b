// The Trainer's implementation. Steps, epochs, evaluation and checkpoints each have their own source file.
#pragma once

#include <atomic>

#include <luge/train/trainer.hpp>

#include "train/model_snapshot.hpp"
#include "train/training_state.hpp"

namespace luge {

/// A checkpoint that has been read.
struct Checkpoint {
  Path path;
  Index checksum = 0;
  StateDict tensors{};
  Description settings{};
  TrainingState state{};
};

/// Rank 0 reads and broadcasts, so the ranks need no shared file system.
Checkpoint read_checkpoint(const Path& path);

/// A checkpoint as this run last read or wrote it.
struct OwnedCheckpoint {
  Index checksum = 0;
  Index last_step = 0;
  Index epoch = 0;
  bool ends_stage = false;
};

/// The parameters of a call of `fit`, to compare with a checkpoint.
struct StageRequest {
  Index epochs = 0;
  DataFingerprint data{};
  DataFingerprint weights{};
  Description settings{};
  FunctionRef<std::string(const TrainingState& saved)> list_batch_differences{};
};

/// A mean loss with its gradients, and the weight of that mean.
struct WeightedEvaluation : Evaluation {
  double weight = 0;
};

struct Trainer::Impl {
  nn::Module& model;
  std::shared_ptr<const bool> model_alive;
  const nn::Layer* layer;  ///< Null unless the model is a `nn::Layer`.
  Objective objective;
  Owned<Optimizer> optimizer;
  Owned<LRSchedule> schedule;
  TrainingState state;

  std::vector<Owned<Callback>> callbacks{};
  Parameters parameters{};
  BufferSnapshot buffer_snapshot{};
  std::optional<Index> evaluation_batch_size{};
  std::optional<Index> resumed_from_step{};
  std::map<Path, OwnedCheckpoint> owned_checkpoints{};
  Path fit_checkpoint_path{};  ///< The canonical path of the last `fit`'s checkpoint.
  /// The state is that of an earlier stage than the one in `fit_checkpoint_path`, so a restarted program is replaying.
  bool is_behind_checkpoint = false;
  std::shared_ptr<const Path> skipped_stage{};  ///< See `io::skipped_stage`.
  std::optional<Index> weights_hash{};          ///< As the last `fit` or load left them.
  /// The next callback to notify of the last epoch, after one has thrown.
  std::optional<std::size_t> pending_callback{};
  const FitOptions* fit_options = nullptr;
  /// Receives the row count, the loss and the weight of each `step` inside `run_epochs`.
  FunctionRef<void(Index, double, double)> count_custom_step{};
  std::optional<Parameters> synchronized_parameters{};  ///< As of the last `broadcast_model_state`.
  bool stop_requested = false;
  std::atomic<bool> interrupt_requested{false};

  void require_model() const {
    require(*model_alive,
            "Trainer: its model has been destroyed or moved. The model must outlive the Trainer, at the same address");
  }

  /// Calls `hook` with each callback. A callback may add another meanwhile.
  void notify_callbacks(const auto& hook) {
    for (std::size_t i = 0; i < callbacks.size(); ++i) hook(*callbacks[i]);
  }

  // trainer.cpp
  /// Whether a checkpoint or a callback's best score depends on which data the run uses.
  bool needs_fingerprints() const;
  /// Returns whether the data behind the scores with this prefix have changed.
  bool track_data(const std::string& prefix, const DataFingerprint& fingerprint);
  void update_weights_hash();
  /// Returns whether the weights differ from `weights_hash`, and if so records the change.
  bool detect_changed_weights();

  // step.cpp
  void refresh_parameters();
  void set_phase(Trainer& trainer, Phase phase);
  WeightedEvaluation compute_gradients(std::span<const Batch> parts) const;
  void require_listed_variables(const Gradients& gradients);
  /// One update on this rank's rows, without notifying the callbacks. Returns its loss and weight.
  std::pair<double, double> update_weights(Trainer& trainer, std::span<const Batch> parts);
  void notify_step_callbacks(Trainer& trainer, double loss);
  /// `update_weights`, then `notify_step_callbacks`. `parts` hold the rows of all ranks if `is_global_batch`, and
  /// otherwise this rank's.
  double step(Trainer& trainer, std::span<const Batch> parts, bool is_global_batch);

  // data_parallel.cpp
  /// Broadcasts rank 0's parameters, buffers, phase and RNG states.
  void broadcast_model_state(Trainer& trainer, bool only_if_changed);
  /// For the global batch: the `parts` of all ranks. A rank may have none.
  WeightedEvaluation compute_distributed_gradients(std::span<const Batch> parts);

  // run_settings.cpp
  /// The settings that the program or a callback may change during a run.
  Description describe_mutable_settings() const;
  StateDict save_mutable_settings() const;

  // checkpoint.cpp
  /// Whether there is a file at `path` other than the one that this run last read or wrote there.
  bool is_from_other_run(const Path& path) const;
  void require_ownership(const Path& path) const;
  void save(const Path& path);
  void save_if_outdated(const Path& path);
  /// Selects what a load compares besides the model and the optimizer.
  enum class Comparison : std::uint8_t { explicit_load, resume, skipped_stage };
  /// Throws, and changes nothing, if the run differs or `known_differences` is not empty.
  void restore(Checkpoint checkpoint, Comparison comparison, const std::string& known_differences);

  // resume.cpp
  /// Loads the state in which the requested stage was interrupted, or ended.
  void resume(const Path& path, const StageRequest& request);
  /// A restarted program repeats its calls of `save_checkpoint`. Takes ownership of a file that this run wrote
  /// earlier, and returns whether the call's result is in the file already.
  bool recognize_repeated_save(const Path& path);
  /// Keeps a link to the checkpoint with which a stage ended. Called before that file is replaced.
  void keep_stage_checkpoint(const Path& path, const OwnedCheckpoint& checkpoint);
};

inline Trainer::Impl& get_impl(const Trainer& trainer) { return *trainer.impl_; }

/// A callback is identified by its class, so that others can be added or omitted around it.
std::map<std::string, Callback*> name_callbacks(const Trainer::Impl& impl);

/// The key in `data_sources` of the weights with which the last stage began. No score has this prefix.
inline constexpr const char* stage_weights_key = "<weights>";

/// Where the files with which stages ended are kept.
Path get_stage_directory(const Path& checkpoint_path);
/// Whether there is room for the files of another stage.
bool can_keep_stage(const TrainingState& state, const Path& checkpoint_path);
/// Gives the file a second name, under which it survives its replacement.
void keep_file(const Path& path, const Path& kept_path);

/// A checkpoint ends with the CRC of all its other bytes.
inline constexpr Index checkpoint_checksum_bytes = 4;

/// The key of a file, for any path to it.
Path make_canonical(const Path& path);

/// The keys of `describe_mutable_settings`.
inline constexpr const char* optimizer_options_key = "clipping and groups";
inline constexpr const char* module_modes_key = "evaluation mode";

/// The parts of `save_mutable_settings`.
OptimizerOptions read_optimizer_options(const StateDict& state);
void restore_module_modes(nn::Module& model, const StateDict& state);
std::string describe_options(const OptimizerOptions& options);

/// Lines for an error that lists differences. A key on one side only has the value "none" on the other.
std::string list_differences(Description saved, Description current);

/// A line for an error that lists differences; empty if the values are equal.
template <class Value>
std::string format_difference(std::string_view label, const Value& saved, const Value& current) {
  return saved == current ? "" : fmt::format("\n  {}: {} in the checkpoint, {} here", label, saved, current);
}

}  // namespace luge

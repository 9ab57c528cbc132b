#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <luge/io/file.hpp>
#include <luge/optim/optimizer.hpp>
#include <luge/optim/schedule.hpp>
#include <luge/train/callback.hpp>
#include <luge/train/history.hpp>
#include <luge/train/metrics.hpp>
#include <luge/train/objective.hpp>

namespace luge {

/// Thrown by `fit` after Ctrl-C or `Trainer::interrupt`, once the step is finished and the checkpoint written.
struct Interrupted : Error {
  using Error::Error;
};

struct CheckpointOptions {
  Path path{};  ///< If empty, no checkpoint is written.
  /// Resumes from the file if it exists. If false, a file that this Trainer has not read or written is an error.
  bool resume = false;
  /// The last epoch is always saved. From epoch 1,024 on, the interval is at least 1/1,024 of the finished epochs.
  Index every_epochs = 1;
  std::optional<Index> every_steps{};  ///< Also saves within an epoch.
};

struct FitOptions {
  /// The total number of finished epochs when `fit` returns, including those of earlier calls.
  Index epochs = 1;
  /// 1 is stochastic descent, and `data::full_batch` is full-batch descent. The default is `data::default_batch_size`,
  /// or `full_batch` for an optimizer that needs a deterministic loss. A resumed run keeps its checkpoint's.
  std::optional<Index> batch_size{};
  /// Gradient accumulation: the batches per step. The update equals that of one batch of `accumulate * batch_size`
  /// samples, in less memory.
  Index accumulate = 1;
  /// The rows to visit in an epoch, counted from 0. By default, all rows, reshuffled each epoch.
  std::function<std::vector<Index>(Index epoch)> order{};
  CheckpointOptions checkpoint{};
  /// Handles SIGINT, SIGTERM and an unhandled SIGUSR1 as `Trainer::interrupt` until `fit` ends.
  bool interruptible = false;
  /// Skips a step that is not finite, and counts it in the score `skipped_steps`. By default it throws `NonFinite`.
  bool skip_non_finite = false;
  /// Suppresses the progress on standard error: a bar on a terminal, and a line for each epoch.
  bool quiet = false;
};

/// For `Trainer::run_epochs`. The options that `FitOptions` also has mean the same, but act only between epochs.
struct LoopOptions {
  Index epochs = 1;
  /// For schedules that take their length from the run. By default, that of the previous epoch, if there is one.
  std::optional<Index> steps_per_epoch{};
  CheckpointOptions checkpoint{};
  bool interruptible = false;
  bool quiet = false;
};

/// Trains a model, which must outlive the Trainer and not be moved; otherwise each call that needs it throws.
/// The model must be a `nn::Layer`, unless the loss is a function of the `Batch`.
class Trainer {
 public:
  Trainer(nn::Module& model, Objective loss, Owned<Optimizer> optimizer,
          Owned<LRSchedule> schedule = schedule::Constant{});
  Trainer(Trainer&&) noexcept;
  ~Trainer();

  /// Takes ownership of `callback`, and returns a reference to the stored object.
  template <std::derived_from<Callback> Kind>
  Kind& add(Kind callback) {
    return static_cast<Kind&>(add(Owned<Callback>(std::move(callback))));
  }
  Callback& add(Owned<Callback> callback);

  /// Trains until `options.epochs` epochs are finished, and returns the history of all of them.
  History fit(const Dataset& dataset, const FitOptions& options = {});

  /// `fit` for a custom training loop: `train_epoch` receives the epoch, counted from 0, and calls `step` for each
  /// batch.
  History run_epochs(FunctionRef<void(Index epoch)> train_epoch, const LoopOptions& options = {});

  /// One update, in training mode. Returns the batch's loss before the update. If the step fails, as on an invalid
  /// label or a non-finite loss or gradient, the weights and buffers are unchanged. A schedule that counts epochs is an
  /// error outside `run_epochs`.
  double step(const Tensor& input, const Tensor& target);
  double step(const Batch& batch);
  /// Gradient accumulation: one update, equal to that of the concatenation of `parts`.
  double step(std::span<const Batch> parts);
  /// With several ranks, each passes `step` the same global batch. Here each passes only its local rows, or `Batch{}`
  /// if it has none.
  double step_on_share(const Batch& shard);

  /// For callbacks. Ends the epoch and the run after this step: `fit` returns, and a later call with the same `.epochs`
  /// does not train.
  void stop();
  /// For callbacks, and thread-safe. After this step `fit` writes its checkpoint and throws `Interrupted`.
  void interrupt();

  /// The mean loss, in evaluation mode.
  double evaluate(const Dataset& dataset);
  /// A metric of the whole set. See `metrics::Streaming`.
  double evaluate(const Dataset& dataset, const Metric& metric);
  /// `loss` and each of the metrics, from one pass.
  Scores measure(const Dataset& dataset, const Metrics& metrics = {});
  /// See `metrics::confusion_matrix`.
  Tensor confusion_matrix(const Dataset& dataset);

  /// The model's outputs, in evaluation mode and with no gradient tracking.
  Tensor predict(const Tensor& input);
  Tensor predict(const Dataset& dataset);
  /// For `evaluate`, `measure` and `predict`. By default, training's batch size, or up to 256 if the tensors are small.
  void set_evaluation_batch_size(Index size);

  /// Writes the complete training state. It replaces only a file that this Trainer was the last to read or write.
  void save_checkpoint(const Path& path);
  /// Restores the training state. If the file is corrupt or incompatible with this run, it throws and changes nothing.
  void load_checkpoint(const Path& path);
  /// The number of steps in the checkpoint that was last loaded.
  std::optional<Index> resumed_from_step() const;

  nn::Module& model();
  /// The model's parameters as of the last step.
  const Parameters& parameters() const;
  Optimizer& optimizer();
  /// The step and epoch counters for the next step.
  const Progress& progress() const;
  const History& history() const;
  /// The options of the `fit` in progress, or null.
  const FitOptions* fit_options() const;

  struct Impl;  ///< Private to the library.

 private:
  friend Impl& get_impl(const Trainer& trainer);

  std::unique_ptr<Impl> impl_;
};

}  // namespace luge

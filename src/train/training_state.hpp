#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <luge/optim/optimizer.hpp>
#include <luge/train/history.hpp>

#include "train/fingerprint.hpp"
#include "train/sample_weights.hpp"
#include "train/schedule_checks.hpp"

namespace luge {

using Phase = Optimizer::Phase;

/// Named properties of a run that must match when it is resumed.
using Description = std::map<std::string, std::string>;

/// The epoch in progress.
struct EpochState {
  Index sample_count = 0;  ///< In the whole epoch.
  Index batch_size = 0;    ///< Samples in a step.
  Index step_count = 0;    ///< Taken or skipped.
  Index skipped_count = 0;
  WeightedMean loss{};
  double seconds = 0;
  bool is_complete = false;     ///< Its steps are done, and the callbacks have yet to measure it.
  bool stop_requested = false;  ///< It is complete because of `stop`.
};

/// A call of `fit` that has finished.
struct Stage {
  Index last_step = 0;
  DataFingerprint data{};
};

/// The data on which some scores are measured.
struct DataSource {
  DataFingerprint fingerprint{};
  Index changed_epoch = 0;  ///< The epochs finished when it last changed.
};

/// The state that a checkpoint holds besides the model, the optimizer and the callbacks.
struct TrainingState {
  Progress progress{};
  RandomStream shuffle_stream{};
  EpochState epoch{};
  History history{};
  double last_lr = 0;
  Phase phase = Phase::evaluation;
  Index dataset_size = 0;              ///< Of the last `fit`; 0 before the first.
  Index batch_size = 0;                ///< Of the last `fit`; 0 before the first.
  bool is_default_batch_size = false;  ///< The program did not set `batch_size`.
  Index step_size = 0;                 ///< The samples in a step of the last `fit`; 0 if unknown.
  Index forward_batch_size = 0;        ///< The most samples in a forward pass of training; 0 before the first.
  Index extension_count = 0;           ///< See `ScheduleSamples::check_extension`.
  Index weights_changed_epoch = 0;     ///< The epochs finished when the program last changed the weights outside `fit`.
  Index changed_weights_hash = 0;      ///< Of the weights after that change.
  std::map<Index, Stage> stages{};     ///< By their `.epochs`.
  std::map<Index, Index> stage_checksums{};  ///< Of the checkpoints that are kept from stages, by their last step.
  std::map<std::string, DataSource> data_sources{};  ///< By the prefix of their scores, which is empty for training.
  std::vector<std::string> class_names{};            ///< Those of the training data, by label.
  ScheduleSamples schedule_samples{};
  Description initial_settings{};  ///< The initial values of the settings that a run may change and a load restores.
  Description stage_settings{};    ///< Their values when the last stage began, and its `.epochs`.

  bool has_finished(Index epochs) const { return progress.epoch >= epochs || stages.contains(epochs); }
  std::optional<Index> count_last_epoch_steps() const;

  /// Excludes the settings, which are stored as metadata.
  StateDict state_dict() const;
  static TrainingState from_state_dict(StateDict tensors, int format_version);
};

}  // namespace luge

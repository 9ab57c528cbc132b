// The built-in callbacks. Those that write logs are in <luge/train/reports.hpp>.
#pragma once

#include <limits>

#include <luge/data/dataset.hpp>
#include <luge/io/file.hpp>
#include <luge/optim/average.hpp>
#include <luge/train/callback.hpp>
#include <luge/train/metrics.hpp>

namespace luge::callbacks {

/// Evaluates the model on `dataset` after each epoch: `val_loss`, and `val_NAME` for each metric.
class Validation final : public Callback {
 public:
  explicit Validation(data::Source dataset, Metrics metrics = {}, std::string prefix = "val_");
  void on_fit_begin(Trainer& trainer) override;
  void measure(Trainer& trainer, Scores& scores) override;

 private:
  data::Source dataset_;
  Metrics metrics_;
  std::string prefix_;
};

enum class Goal : bool { minimize, maximize };

/// A score to monitor. A name that ends in a standard metric implies its goal: `"val_loss"`, `"val_accuracy"`. Any
/// other needs an explicit goal: `{"val_bleu", Goal::maximize}`.
struct Monitor {
  Monitor(const char* score);
  Monitor(std::string score, Goal score_goal) : name(std::move(score)), goal(score_goal) {}

  std::string name;
  Goal goal = Goal::minimize;
};

/// Tracks the best value of a score across epochs. NaN is never an improvement.
class Watch {
 public:
  explicit Watch(Monitor monitor, double min_delta = 0) : monitor_(std::move(monitor)), min_delta_(min_delta) {}

  /// Returns whether `record` has the best score so far.
  bool observe(const EpochRecord& record);
  /// Calls `reset_if_stale` first. Use this overload in a callback.
  bool observe(const Trainer& trainer, const EpochRecord& record);
  /// Discards the best score, and returns true, if it no longer applies: the score is now measured on other data, or
  /// the program has changed the weights between two calls of `fit`, other than to the best epoch's.
  bool reset_if_stale(const Trainer& trainer);
  /// Discards the best score.
  void reset() { *this = Watch(monitor_, min_delta_); }
  /// Throws if the score has been observed, and has never been a finite number.
  void require_finite_score() const;
  /// Returns whether `patience` epochs have passed since the score last improved by more than `min_delta`, and if so
  /// resets that count. Throws if the score has never been finite.
  bool runs_out_of(Index patience);
  /// 0 until a finite score is observed.
  Index best_epoch() const { return best_epoch_; }

  StateDict state_dict() const;
  void load_state_dict(const StateDict& state);

 private:
  Monitor monitor_;
  double min_delta_;
  // Both are negated for `Goal::maximize`.
  double best_ = std::numeric_limits<double>::infinity();
  double improvement_baseline_ = best_;
  Index best_epoch_ = 0;
  Index stalled_epoch_count_ = 0;
  Index best_weights_hash_ = -1;
};

struct EarlyStoppingOptions {
  Monitor monitor = "val_loss";
  Index patience = 5;    ///< Stops after this many consecutive epochs without improvement.
  double min_delta = 0;  ///< An improvement must exceed this.
  bool restore_best = true;
};

/// Stops a run whose score no longer improves. With `restore_best`, `fit` returns with the best epoch's weights,
/// whether or not it stopped early.
class EarlyStopping final : public Callback {
 public:
  explicit EarlyStopping(const EarlyStoppingOptions& options = {});
  Index best_epoch() const { return watch_.best_epoch(); }

  void on_epoch(Trainer& trainer, const EpochRecord& record) override;
  void on_fit_end(Trainer& trainer) override;
  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;
  std::string settings() const override;

 private:
  EarlyStoppingOptions options_;
  Watch watch_;
  StateDict best_weights_;
};

struct ReduceOnPlateauOptions {
  Monitor monitor = "val_loss";
  Index patience = 3;  ///< Reduces the learning rate after this many epochs without improvement.
  double min_delta = 0;
  double factor = 0.1;
  double min_lr = 0;
};

/// Reduces the optimizer's learning rate, which the schedule's factor still multiplies.
class ReduceOnPlateau final : public Callback {
 public:
  explicit ReduceOnPlateau(const ReduceOnPlateauOptions& options = {});

  void on_epoch(Trainer& trainer, const EpochRecord& record) override;
  StateDict state_dict() const override { return watch_.state_dict(); }
  void load_state_dict(const StateDict& state) override { watch_.load_state_dict(state); }
  std::string settings() const override;

 private:
  ReduceOnPlateauOptions options_;
  Watch watch_;
};

/// Saves the model, as `save` does, after each epoch that is the best so far. Another run's file is an error.
class SaveBest final : public Callback {
 public:
  explicit SaveBest(Path path, Monitor monitor = "val_loss") : path_(std::move(path)), watch_(std::move(monitor)) {}

  void on_fit_begin(Trainer& trainer) override;
  void on_epoch(Trainer& trainer, const EpochRecord& record) override;
  void on_fit_end(Trainer& trainer) override;
  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;

 private:
  void require_ownership() const;
  void select_stage_file(const Trainer& trainer);
  void write_pending_weights(const Trainer& trainer);

  Path path_;
  Watch watch_;
  std::optional<Index> checksum_;  // of the file as this object last wrote or accepted it
  Index recorded_checksum_ = -1;   // of the file with the watch's best epoch: part of the state
  StateDict pending_weights_;      // the best weights, until they have been written
};

struct AverageWeightsOptions {
  double beta = 0.99;    ///< Averages over about the last 1 / (1 - beta) steps.
  Index first_step = 1;  ///< Earlier steps are excluded.
};

/// Keeps an exponential moving average of the trainable parameters. The model holds it whenever the Trainer evaluates
/// or predicts, at the end of each epoch, and after `fit` and `step`. Training continues from the unaveraged weights.
class AverageWeights final : public Callback {
 public:
  explicit AverageWeights(AverageWeightsOptions options = {});

  void on_step(Trainer& trainer, const StepRecord& record) override;
  void on_phase(Trainer& trainer, Optimizer::Phase phase) override;
  StateDict state_dict() const override;
  void load_state_dict(const StateDict& state) override;
  std::string settings() const override;

 private:
  struct Entry {
    WeightedAverage<Tensor> average;
    Tensor trained{};  // the unaveraged weights, while the model holds the average
  };

  Entry* find_average(const Parameter& parameter);

  AverageWeightsOptions options_;
  std::map<std::string, Entry> entries_;
};

}  // namespace luge::callbacks

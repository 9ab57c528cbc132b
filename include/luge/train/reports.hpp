// A run's history as CSV, as TensorBoard events, and as an HTML report.
#pragma once

#include <luge/io/file.hpp>
#include <luge/train/callback.hpp>

namespace luge {

/// A row for each epoch: `epoch,step,loss,lr,seconds`, then the scores.
void write_csv(const History& history, const Path& path);

struct ReportOptions {
  std::string title = "Training report";
  Tensor confusion{};                      ///< See `Trainer::confusion_matrix`.
  std::vector<std::string> class_names{};  ///< By default, the class indices.
};

/// Writes a self-contained HTML page with no scripts: the training curves, the learning rate, the confusion matrix and
/// the history.
void write_report(const History& history, const Path& path, const ReportOptions& options = {});

namespace callbacks {

/// Keeps the file of `write_csv` up to date. Another run's file is an error.
class CsvLog final : public Callback {
 public:
  explicit CsvLog(Path path) : path_(std::move(path)) {}

  void on_fit_begin(Trainer& trainer) override;
  void on_epoch(Trainer& trainer, const EpochRecord& record) override;

 private:
  void require_ownership() const;
  void rewrite_file(const History& history);

  Path path_;
  std::optional<Index> checksum_;     // of the file as this object last wrote or accepted it
  std::vector<std::string> columns_;  // those in the file
  std::string last_row_;              // empty unless the last write succeeded
};

struct TensorBoardOptions {
  std::optional<Index> every_steps{};  ///< Also logs `step/loss` and `step/lr`, at this interval.
};

/// Logs each epoch's loss, learning rate and scores, by step, for `tensorboard --logdir DIRECTORY`. Each `fit` writes a
/// new event file, which makes TensorBoard discard the events that a killed run logged after its checkpoint.
class TensorBoard final : public Callback {
 public:
  explicit TensorBoard(Path log_directory, TensorBoardOptions options = {});

  /// Whether luge was built with protozero. If not, the constructor throws.
  static bool available();

  /// Logs a custom scalar.
  void scalar(std::string_view tag, double value, Index step);

  void on_fit_begin(Trainer& trainer) override;
  void on_step(Trainer& trainer, const StepRecord& record) override;
  void on_epoch(Trainer& trainer, const EpochRecord& record) override;

 private:
  void log_scalars(const Scores& values, Index step);
  void flush_records();

  Path log_directory_;
  TensorBoardOptions options_;
  Path event_file_;                  // empty until there is something to write
  std::string pending_records_;      // those whose write failed
  std::optional<Index> purge_step_;  // where a resumed run continues, until that is logged
};

}  // namespace callbacks
}  // namespace luge

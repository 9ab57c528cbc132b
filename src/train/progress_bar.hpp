#pragma once

#include <chrono>

#include <luge/optim/average.hpp>
#include <luge/train/history.hpp>

namespace luge {

/// Reports one epoch on standard error: a live bar on a terminal, and a summary line on any stream.
class ProgressBar {
 public:
  /// `resumed_count` samples were processed before an interruption. A `sample_count` of 0 means unknown, and disables
  /// the bar.
  ProgressBar(Index epoch, Index epoch_count, Index sample_count, Index resumed_count, bool quiet);
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void advance(Index sample_count, double loss, double lr);
  void finish(const EpochRecord& record);
  double get_elapsed_seconds() const;
  /// Clears the line for other output.
  void erase();

 private:
  std::string format_epoch_label() const;
  std::string format_remaining_time() const;

  Index epoch_, epoch_count_, sample_count_, resumed_count_;
  bool quiet_, is_interactive_;
  bool is_drawn_ = false;
  Index processed_count_ = 0;
  double next_draw_seconds_ = 0;
  WeightedAverage<> smoothed_loss_{{.beta = 0.98}};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace luge

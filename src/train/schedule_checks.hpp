// Checks of a schedule against the run that uses it. A schedule may be any function, so they evaluate it.
#pragma once

#include <string>
#include <vector>

#include <luge/optim/schedule.hpp>

namespace luge {

/// The factor that one step used.
struct ScheduleSample {
  Progress progress;
  double factor = 1;
};

/// The factors of the last step and of a logarithmic number of earlier ones.
struct ScheduleSamples {
  std::vector<ScheduleSample> samples;

  void add(const Progress& progress, double factor);
  /// A line for an error that lists differences; empty if `schedule` returns the same factors.
  std::string list_differences(const LRSchedule& schedule) const;
  /// Returns whether the run has become longer and the schedule's decay depends on that, and throws if too little of
  /// the learning rate is left. `extension_count` counts the earlier calls that returned true.
  bool check_extension(const LRSchedule& schedule, const Progress& next, Index extension_count) const;
};

/// For steps outside any epoch: throws if the factor would change with the epoch.
void require_no_epoch_dependence(const LRSchedule& schedule, const Progress& progress);

}  // namespace luge

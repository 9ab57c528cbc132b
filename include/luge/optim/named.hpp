// Optimizers and schedules by name, for command lines and configuration files.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <luge/core/owned.hpp>
#include <luge/optim/optimizer.hpp>
#include <luge/optim/schedule.hpp>

namespace luge::optim {

struct MakeOptions {
  /// Defaults to a value that suits a small network at a batch size of about 128, which may differ from the class's.
  std::optional<double> lr{};
  /// Defaults to the class's value.
  std::optional<double> weight_decay{};
};

/// `sgd`, `adamw`, `schedule-free`, ...
std::vector<std::string> names();
Owned<Optimizer> make(std::string_view name, MakeOptions settings = {}, OptimizerOptions options = {});

}  // namespace luge::optim

namespace luge::schedule {

/// `constant`, `cosine`, `one-cycle`, ...
std::vector<std::string> names();
/// The options suit a run of 10 to 20 epochs.
Owned<LRSchedule> make(std::string_view name);

}  // namespace luge::schedule

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <luge/core/shape.hpp>

namespace luge {

/// Metric values by name: `val_loss`, `val_accuracy`, ...
using Scores = std::map<std::string, double, std::less<>>;

struct StepRecord {
  Index step = 0;   ///< Counted from 1.
  double loss = 0;  ///< Computed before the update.
  double lr = 0;
};

struct EpochRecord {
  Index epoch = 0;  ///< Counted from 1.
  Index step = 0;   ///< Steps taken since the run began.
  double loss = 0;  ///< The mean training loss over the samples.
  double lr = 0;    ///< The learning rate of the epoch's last step.
  double seconds = 0;
  Scores scores{};  ///< Added by `Callback::measure`.

  /// Returns the field or score called `name`. For any other name, the error lists the available ones.
  double at(std::string_view name) const;
};

using History = std::vector<EpochRecord>;

}  // namespace luge

#pragma once

#include <string_view>

namespace luge {

/// Validates the settings of `owner`. An error names both: `Adam: beta1 must be in [0, 1), got 1.5`.
/// Every check rejects NaN and infinity.
class CheckSettings {
 public:
  explicit CheckSettings(std::string_view owner) : owner_(owner) {}

  const CheckSettings& positive(std::string_view name, double value) const;
  const CheckSettings& non_negative(std::string_view name, double value) const;
  /// In [0, 1).
  const CheckSettings& below_one(std::string_view name, double value) const;
  /// In [0, 1].
  const CheckSettings& fraction(std::string_view name, double value) const;

 private:
  const CheckSettings& check_range(bool is_in_range, std::string_view name, std::string_view range, double value) const;

  std::string_view owner_;
};

}  // namespace luge

#include <cmath>

#include <luge/core/error.hpp>
#include <luge/core/settings.hpp>

namespace luge {

const CheckSettings& CheckSettings::positive(std::string_view name, double value) const {
  return check_range(value > 0, name, "positive", value);
}

const CheckSettings& CheckSettings::non_negative(std::string_view name, double value) const {
  return check_range(value >= 0, name, "zero or positive", value);
}

const CheckSettings& CheckSettings::below_one(std::string_view name, double value) const {
  return check_range(value >= 0 && value < 1, name, "in [0, 1)", value);
}

const CheckSettings& CheckSettings::fraction(std::string_view name, double value) const {
  return check_range(value >= 0 && value <= 1, name, "in [0, 1]", value);
}

const CheckSettings& CheckSettings::check_range(bool is_in_range, std::string_view name, std::string_view range,
                                                double value) const {
  require(std::isfinite(value), "{}: {} must be finite, got {}", owner_, name, value);
  require(is_in_range, "{}: {} must be {}, got {}", owner_, name, range, value);
  return *this;
}

}  // namespace luge

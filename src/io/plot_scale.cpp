#include "io/plot_scale.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace luge::io {
namespace {

/// Returns the smallest 1, 2 or 5 times a power of ten that is at least `min_step`.
double round_up_step(double min_step) {
  const double power = std::pow(10, std::floor(std::log10(min_step)));
  return power * (min_step <= power ? 1 : min_step <= 2 * power ? 2 : min_step <= 5 * power ? 5 : 10);
}

}  // namespace

bool Scale::is_plottable(double value) const { return std::isfinite(value) && (!axis_.log || value > 0); }

// Clamping keeps differences finite.
double Scale::transform(double value) const { return axis_.log ? std::log10(value) : std::clamp(value, -1e307, 1e307); }

double Scale::denormalize(double fraction) const {
  const double transformed = low_ + fraction * (high_ - low_);
  return axis_.log ? std::pow(10, std::clamp(transformed, -307.0, 307.0)) : transformed;
}

void Scale::include_value(double value) {
  data_min_ = std::min(data_min_, transform(value));
  data_max_ = std::max(data_max_, transform(value));
}

void Scale::update_limits() {
  low_ = axis_.min ? transform(*axis_.min) : data_min_ <= data_max_ ? data_min_ : 0;
  high_ = axis_.max ? transform(*axis_.max) : data_min_ <= data_max_ ? data_max_ : 1;
  if (high_ < low_) low_ = high_ = axis_.min ? low_ : high_;
  const double magnitude = std::max(std::abs(low_), std::abs(high_));
  const bool is_degenerate = high_ - low_ <= std::max(1e-12 * magnitude, 1e-300);
  const double margin = !is_degenerate ? 0.03 * (high_ - low_) : axis_.log || magnitude < 1e-290 ? 1 : 0.1 * magnitude;
  const bool pad_both = is_degenerate && axis_.min && axis_.max;
  if (!axis_.min || pad_both) low_ -= margin;
  if (!axis_.max || pad_both) high_ += margin;
}

std::vector<Scale::Tick> Scale::compute_ticks(int count) const {
  std::vector<Tick> ticks;
  const auto add_tick = [&](double value, int digits) {
    const double fraction = normalize(value);
    if (fraction > -1e-9 && fraction < 1 + 1e-9) ticks.push_back({fraction, fmt::format("{:.{}g}", value, digits)});
  };
  if (axis_.log && high_ - low_ > 0.8) {
    const int stride = static_cast<int>(std::ceil((high_ - low_) / (count + 1)));
    for (int power = static_cast<int>(std::floor(low_ / stride)) * stride; power <= high_; power += stride) {
      for (const int multiple : {1, 2, 5}) {
        if (multiple == 1 || 3 * (high_ - low_) <= count + 1) add_tick(multiple * std::pow(10, power), 5);
      }
    }
    return ticks;
  }
  const double first = denormalize(0), last = denormalize(1);
  if (!(first < last)) return ticks;
  const double step = round_up_step((last - first) / count);
  const int digits = 2 + static_cast<int>(std::log10(std::max(std::abs(first), std::abs(last)) / step));
  for (int i = 0; i <= count + 1; ++i) add_tick((std::floor(first / step) + i) * step + 0.0, std::max(digits, 6));
  return ticks;
}

}  // namespace luge::io

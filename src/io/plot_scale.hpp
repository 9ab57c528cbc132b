#pragma once

#include <limits>

#include <luge/io/plot.hpp>

namespace luge::io {

/// Maps one axis of a chart onto [0, 1]. Log axes work on the values' logarithms throughout.
class Scale {
 public:
  struct Tick {
    double fraction;
    std::string label;
  };

  explicit Scale(const PlotAxis& axis) : axis_(axis) { update_limits(); }

  bool is_plottable(double value) const;
  /// Extends the data range to `value`, which must be plottable. Explicit axis limits take precedence.
  void include_value(double value);
  /// Sets the limits from the data range.
  void update_limits();

  double normalize(double value) const { return (transform(value) - low_) / (high_ - low_); }
  double denormalize(double fraction) const;
  /// Returns about `count` ticks at round values.
  std::vector<Tick> compute_ticks(int count) const;

 private:
  double transform(double value) const;

  const PlotAxis& axis_;
  double data_min_ = std::numeric_limits<double>::infinity();
  double data_max_ = -data_min_;
  double low_ = 0;
  double high_ = 1;
};

}  // namespace luge::io

// Nocedal and Wright, Numerical Optimization, algorithms 3.5 and 3.6, with the safeguards of PyTorch's LBFGS.
#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>

namespace luge::optim {
namespace {

constexpr double armijo_coefficient = 1e-4, curvature_coefficient = 0.9;
constexpr int max_evaluations = 25;

/// Returns the minimizer in [lower, upper] of the cubic that interpolates the losses and derivatives of `a` and `b`.
double minimize_cubic(const LineSearchPoint& a, const LineSearchPoint& b, double lower, double upper) {
  if (b.step_size < a.step_size) return minimize_cubic(b, a, lower, upper);
  const double d1 = a.derivative + b.derivative - 3 * (a.loss - b.loss) / (a.step_size - b.step_size);
  const double d2 = std::sqrt(d1 * d1 - a.derivative * b.derivative);
  const double minimizer =
      b.step_size - (b.step_size - a.step_size) * ((b.derivative + d2 - d1) / (b.derivative - a.derivative + 2 * d2));
  return std::isnan(minimizer) ? (lower + upper) / 2 : std::clamp(minimizer, lower, upper);
}

}  // namespace

LineSearchPoint search_strong_wolfe(FunctionRef<LineSearchPoint(double)> evaluate_point, const LineSearchPoint& start,
                                    double step_size, double tolerance) {
  const auto violates_armijo = [&](const LineSearchPoint& point) {
    return point.loss > start.loss + armijo_coefficient * point.step_size * start.derivative;
  };
  const auto satisfies_curvature = [&](const LineSearchPoint& point) {
    return std::abs(point.derivative) <= -curvature_coefficient * start.derivative;
  };

  // Increase the step size until two points bracket a minimum.
  LineSearchPoint low = start, high = evaluate_point(step_size);
  int evaluation_count = 1;
  while (!violates_armijo(high) && (evaluation_count <= 2 || high.loss < low.loss)) {
    if (satisfies_curvature(high) || evaluation_count == max_evaluations) return high;
    if (high.derivative >= 0) break;
    step_size = minimize_cubic(low, high, step_size + 0.01 * (step_size - low.step_size), 10 * step_size);
    low = std::exchange(high, evaluate_point(step_size));
    ++evaluation_count;
  }

  // Narrow the bracket.
  for (bool insufficient_progress = false;; ++evaluation_count) {
    if (high.loss < low.loss) std::swap(low, high);
    const auto [lower, upper] = std::minmax({low.step_size, high.step_size});
    if (evaluation_count == max_evaluations || upper - lower <= tolerance) return low;
    // A trial point may be near a bound of the bracket once, but not twice in a row.
    const double margin = 0.1 * (upper - lower);
    step_size =
        std::isinf(high.loss) ? std::lerp(low.step_size, high.step_size, 0.1) : minimize_cubic(low, high, lower, upper);
    const bool is_near_bound = std::min(upper - step_size, step_size - lower) < margin;
    insufficient_progress = is_near_bound && !insufficient_progress && step_size > lower && step_size < upper;
    if (is_near_bound && !insufficient_progress) step_size = std::clamp(step_size, lower + margin, upper - margin);

    LineSearchPoint next = evaluate_point(step_size);
    if (violates_armijo(next) || next.loss >= low.loss) {
      high = std::move(next);
    } else if (satisfies_curvature(next)) {
      return next;
    } else {
      if (next.derivative * (high.step_size - low.step_size) >= 0) high = std::move(low);
      low = std::move(next);
    }
  }
}

}  // namespace luge::optim

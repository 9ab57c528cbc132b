#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>

namespace luge::optim {

/// The loss, its directional derivative and its gradient at `step_size` along the search direction.
struct LineSearchPoint {
  double step_size = 0;
  double loss = 0;
  double derivative = 0;
  Tensors gradient{};
};

/// Searches for a point that satisfies the strong Wolfe conditions, trying `step_size` first. `start.derivative` must
/// be negative. If none is found before the bracket is narrower than `tolerance`, returns the best point so far, which
/// may be `start`. An infinite loss means that the step size is too large.
LineSearchPoint search_strong_wolfe(FunctionRef<LineSearchPoint(double step_size)> evaluate_point,
                                    const LineSearchPoint& start, double step_size, double tolerance);

}  // namespace luge::optim

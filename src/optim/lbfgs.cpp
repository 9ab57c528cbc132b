// Nocedal and Wright, Numerical Optimization, algorithms 7.4 and 7.5, with the initial step size and the stopping
// criteria of PyTorch's LBFGS. Both gradients of a curvature pair come from the same step, so a change of batch is
// never mistaken for curvature.
#include <algorithm>
#include <cmath>
#include <limits>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>
#include <luge/optim/lbfgs.hpp>

#include "autograd/tensor_internal.hpp"
#include "optim/clip.hpp"
#include "optim/line_search.hpp"
#include "optim/vector_ops.hpp"

namespace luge::optim {
namespace {

/// One tensor per updated parameter, in that parameter's memory layout.
using Vector = Tensors;

constexpr double infinity = std::numeric_limits<double>::infinity();

double dot(const Vector& a, const Vector& b) {
  double total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) total += optim::dot(a[i], b[i]);
  return total;
}

void axpby(Vector& y, double y_factor, double x_factor, const Vector& x) {
  for (std::size_t i = 0; i < y.size(); ++i) optim::axpby(y[i], y_factor, x_factor, x[i]);
}

Vector copy_vector(Vector x) {
  for (Tensor& block : x) block = internal::make_copy(block);
  return x;
}

double compute_max_abs(const Vector& x) {
  double max_abs = 0;
  for (const Tensor& block : x) max_abs = block.numel() == 0 ? max_abs : std::max(max_abs, max(abs(block)).item());
  return max_abs;
}

/// The change in the weights, s, and the resulting change in the gradient, y.
struct CurvaturePair {
  Vector s, y;
  double curvature;  // s · y
};

}  // namespace

/// Runs one step. Between steps, each parameter's slots hold its blocks of the curvature pairs, and its scalars hold
/// the number of updated parameters followed by the curvatures.
class LBFGS::LbfgsSolver {
 public:
  LbfgsSolver(const LBFGS& optimizer, std::span<const ParameterUpdate> pending_updates,
              FunctionRef<Evaluation()> evaluate)
      : optimizer_(optimizer), rule_(optimizer.rule_), evaluate_(evaluate) {
    for (const ParameterUpdate& pending : pending_updates) {
      if (pending.state->lr_scale == 0) continue;
      states_.push_back(pending.state);
      weights_.push_back(pending.state->weight);
    }
  }

  void run(const Evaluation& evaluation, double lr) {
    if (states_.empty()) return;
    load_history();
    LineSearchPoint current = make_point(evaluation);
    if (std::isinf(current.loss))
      throw NonFinite("LBFGS: the loss or its gradient is not finite. The weights are unchanged");
    const Vector initial_weights = copy_vector(weights_);
    try {
      for (Index i = 0; i < rule_.iterations && lr > 0 && run_iteration(current, lr);) ++i;
    } catch (...) {
      set_weights(initial_weights);
      throw;
    }
    store_history();
  }

 private:
  /// The history is valid only while the same parameters are updated.
  void load_history() {
    const ParameterState& first = *states_[0];
    const std::size_t pair_count = first.slots.size() / 2;
    const auto is_consistent = [&](const ParameterState* state) {
      return state->scalars == first.scalars && state->slots.size() == 2 * pair_count;
    };
    if (first.scalars.size() != pair_count + 1 || first.scalars[0] != static_cast<double>(states_.size())) return;
    if (!std::ranges::all_of(states_, is_consistent)) return;
    for (std::size_t i = 0; i < pair_count; ++i) {
      CurvaturePair& pair = pairs_.emplace_back(CurvaturePair{{}, {}, first.scalars[i + 1]});
      for (const ParameterState* state : states_) {
        pair.s.push_back(state->slots[2 * i]);
        pair.y.push_back(state->slots[2 * i + 1]);
      }
    }
  }

  void store_history() const {
    for (std::size_t block = 0; block < states_.size(); ++block) {
      ParameterState& state = *states_[block];
      ++state.updates;
      state.slots.clear();
      state.scalars.assign(1, static_cast<double>(states_.size()));
      for (const CurvaturePair& pair : pairs_) {
        state.slots.insert(state.slots.end(), {pair.s[block], pair.y[block]});
        state.scalars.push_back(pair.curvature);
      }
    }
  }

  void set_weights(const Vector& values) {
    for (std::size_t i = 0; i < values.size(); ++i) weights_[i].assign(values[i]);
  }

  /// Adds the weight decay to `evaluation`. The returned loss is infinite if any value is not finite.
  LineSearchPoint make_point(const Evaluation& evaluation) const {
    LineSearchPoint point{.loss = evaluation.loss};
    for (const ParameterState* state : states_) {
      const Tensor& weight = state->weight;
      const Tensor* found = evaluation.gradients.find(weight);
      Tensor& gradient = point.gradient.emplace_back(found ? internal::make_copy(*found, weight.shape(), weight.order())
                                                           : zeros_like(weight));
      if (state->weight_decay > 0) {
        point.loss += state->weight_decay / 2 * optim::dot(weight, weight);
        optim::axpby(gradient, 1, state->weight_decay, weight);
      }
      if (!std::isfinite(point.loss) || !all_finite(gradient) || !all_finite(weight)) point.loss = infinity;
    }
    return point;
  }

  /// Multiplies `x` by `scale` and by the groups' `lr_scale`, which form the initial inverse Hessian approximation.
  Vector apply_lr_scales(Vector x, double scale) const {
    for (std::size_t i = 0; i < x.size(); ++i) optim::axpby(x[i], 0, scale * states_[i]->lr_scale, x[i]);
    return x;
  }

  /// The two-loop recursion. Only its input is clipped: directional derivatives and curvatures need the exact gradient.
  Vector compute_direction(const Vector& gradient) const {
    GradientClipper clipper(optimizer_.options());
    for (const Tensor& block : gradient) clipper.accumulate_norm(block);
    Vector q = copy_vector(gradient);
    for (Tensor& block : q) block = clipper(block);
    if (pairs_.empty()) return apply_lr_scales(std::move(q), -1);

    std::vector<double> alphas(pairs_.size());
    for (std::size_t i = pairs_.size(); i-- > 0;) {
      alphas[i] = dot(pairs_[i].s, q) / pairs_[i].curvature;
      axpby(q, 1, -alphas[i], pairs_[i].y);
    }
    const CurvaturePair& last = pairs_.back();
    q = apply_lr_scales(std::move(q), -last.curvature / dot(last.y, apply_lr_scales(copy_vector(last.y), 1)));
    for (std::size_t i = 0; i < pairs_.size(); ++i)
      axpby(q, 1, -alphas[i] - dot(pairs_[i].y, q) / pairs_[i].curvature, pairs_[i].s);
    return q;
  }

  /// Runs one iteration from `current`. Returns whether to continue.
  bool run_iteration(LineSearchPoint& current, double lr) {
    if (compute_max_abs(current.gradient) <= rule_.gradient_tolerance) return false;
    Vector direction = compute_direction(current.gradient);
    current.step_size = 0;
    current.derivative = dot(current.gradient, direction);
    if (!std::isfinite(current.derivative)) {
      if (clear_history()) return true;
      throw NonFinite(
          "LBFGS: the squared norm of the gradient is not finite. Scale the loss down, or set clip_norm. The weights "
          "are unchanged");
    }
    if (current.derivative >= 0) return clear_history();
    if (current.derivative > -rule_.change_tolerance) return false;

    const Vector origin = copy_vector(weights_);
    const auto set_step_size = [&](double step_size) {
      set_weights(origin);
      if (step_size > 0) axpby(weights_, 1, step_size, direction);
    };
    const auto evaluate_point = [&](double step_size) {
      set_step_size(step_size);
      LineSearchPoint point = make_point(evaluate_());
      point.step_size = step_size;
      point.derivative = dot(point.gradient, direction);
      return point;
    };
    double l1_norm = 0;
    if (pairs_.empty()) {
      for (const Tensor& block : current.gradient) l1_norm += sum(abs(cast(block, f64))).item();
    }
    const double initial_step_size = lr / std::max(l1_norm, 1.0), max_direction = compute_max_abs(direction);
    LineSearchPoint next = rule_.line_search ? search_strong_wolfe(evaluate_point, current, initial_step_size,
                                                                   rule_.change_tolerance / max_direction)
                                             : evaluate_point(initial_step_size);
    if (std::isinf(next.loss))
      throw NonFinite(
          "LBFGS: with no line search, an iteration made the loss or its gradient infinite or NaN; lower lr. The "
          "weights are unchanged");
    set_step_size(next.step_size);
    if (next.step_size == 0) return clear_history();

    CurvaturePair pair{std::move(direction), copy_vector(next.gradient), 0};
    axpby(pair.s, 0, next.step_size, pair.s);
    axpby(pair.y, 1, -1, current.gradient);
    if (rule_.damping > 0) axpby(pair.y, 1, rule_.damping, pair.s);
    pair.curvature = dot(pair.s, pair.y);
    // A smaller curvature may be a rounding error. A finite curvature implies that s and y are finite.
    if (std::isfinite(pair.curvature) && pair.curvature > rule_.change_tolerance / 10)
      pairs_.push_back(std::move(pair));
    while (std::ssize(pairs_) > rule_.history) pairs_.erase(pairs_.begin());

    const double loss_change = std::abs(next.loss - current.loss);
    current = std::move(next);
    return current.step_size * max_direction > rule_.change_tolerance && loss_change >= rule_.change_tolerance;
  }

  /// Falls back to steepest descent. Returns whether the history was non-empty, so that a retry differs.
  bool clear_history() { return !std::exchange(pairs_, {}).empty(); }

  const LBFGS& optimizer_;
  const LBFGSOptions& rule_;
  FunctionRef<Evaluation()> evaluate_;
  std::vector<ParameterState*> states_;
  Vector weights_;
  std::vector<CurvaturePair> pairs_;
};

LBFGS::LBFGS(const LBFGSOptions& rule, OptimizerOptions options)
    : Optimizer("LBFGS", rule.lr, rule.weight_decay, std::move(options)), rule_(rule) {
  CheckSettings("LBFGS")
      .positive("history", rule.history)
      .positive("iterations", rule.iterations)
      .non_negative("damping", rule.damping)
      .non_negative("gradient_tolerance", rule.gradient_tolerance)
      .non_negative("change_tolerance", rule.change_tolerance);
}

void LBFGS::advance(const Parameters& parameters, const Evaluation& evaluation, FunctionRef<Evaluation()> evaluate,
                    double factor) {
  const FlushDenormals flush;
  LbfgsSolver(*this, begin_step(parameters, evaluation.gradients, factor), evaluate).run(evaluation, lr() * factor);
}

void LBFGS::update(const Update& /*update*/) {
  fail(
      "LBFGS evaluates the loss several times in a step: call step(parameters, loss) with a function that computes it");
}

}  // namespace luge::optim

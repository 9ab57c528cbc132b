#pragma once

#include <luge/optim/optimizer.hpp>

namespace luge::optim {

struct LBFGSOptions {
  double lr = 1;            ///< The initial step size of the line search.
  double weight_decay = 0;  ///< Adds weight_decay * |w|² / 2 to the loss.
  Index history = 100;      ///< Curvature pairs stored. Each takes twice the memory of the parameters.
  Index iterations = 20;    ///< The maximum number of iterations per step.
  bool line_search = true;  ///< Enforces the strong Wolfe conditions. If false, the step size is `lr`.
  /// Added to the curvature in every direction. Mini-batches need damping, since their curvature estimates are noisy.
  double damping = 0;
  double gradient_tolerance = 1e-7;  ///< A step ends when no gradient element exceeds this in magnitude.
  double change_tolerance = 1e-9;    ///< It also ends when the loss, or every weight, changes by less.
};

/// Limited-memory BFGS: a quasi-Newton method for smooth, full-batch losses. A step evaluates the loss several times,
/// so use the Trainer or `step(parameters, loss)`.
class LBFGS final : public Optimizer {
 public:
  explicit LBFGS(const LBFGSOptions& rule = {}, OptimizerOptions options = {});

  std::string name() const override { return "LBFGS"; }
  Settings settings() const override { return describe(rule_); }
  bool needs_deterministic_loss() const override { return rule_.damping == 0; }
  void advance(const Parameters& parameters, const Evaluation& evaluation, FunctionRef<Evaluation()> evaluate,
               double factor) override;

 private:
  class LbfgsSolver;

  void update(const Update& update) override;

  LBFGSOptions rule_;
};

}  // namespace luge::optim

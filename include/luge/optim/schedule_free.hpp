#pragma once

#include <luge/optim/optimizer.hpp>

namespace luge::optim {

struct ScheduleFreeOptions {
  double lr = 2.5e-3;
  double beta1 = 0.9;  ///< Gradients are evaluated at beta1 * x + (1 - beta1) * z.
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  Index warmup_steps = 0;  ///< Multiplies the learning rate by min(1, t / warmup_steps).
};

/// Schedule-Free AdamW: the iterate z takes Adam steps without momentum, and the result x is its running average, so no
/// learning rate decay is needed. Between steps the parameters hold x, for evaluation, saving or in-place writes.
/// During a step they hold the point where the gradient is evaluated, so use the Trainer or `step(parameters, loss)`.
class ScheduleFree final : public Optimizer {
 public:
  explicit ScheduleFree(const ScheduleFreeOptions& rule = {}, OptimizerOptions options = {});

  std::string name() const override { return "ScheduleFree"; }
  Settings settings() const override { return describe(rule_); }
  void enter(Phase phase, const Parameters& parameters) override;

 private:
  void update(const Update& update) override;
  bool is_elementwise() const override { return true; }

  ScheduleFreeOptions rule_;
};

}  // namespace luge::optim

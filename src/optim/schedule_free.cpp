// Defazio et al., 2024, with two mathematically neutral changes. x is saved and restored, never recomputed from the
// other two points, so evaluation does not perturb it. z is stored as z - x, so it follows in-place writes to x.
#include <algorithm>

#include <luge/optim/schedule_free.hpp>

#include "optim/moments.hpp"

namespace luge::optim {
namespace {

enum ScalarIndex : std::uint8_t { in_training_phase, max_lr_so_far, weight_sum };
constexpr std::size_t average_slot = 0;

/// Runs `rule(w, g, x, z_offset, ...)` on each element of a parameter, with no weight decay.
void apply_rule(Optimizer::State& state, const Tensor& gradient, const auto& make_rule) {
  dispatch_floating(state.weight.dtype(), "ScheduleFree",
                    [&]<class T>(T) { for_each_element<T>(state, gradient, make_rule(T{})); });
}

}  // namespace

ScheduleFree::ScheduleFree(const ScheduleFreeOptions& rule, OptimizerOptions options)
    : Optimizer("ScheduleFree", rule.lr, rule.weight_decay, std::move(options)), rule_(rule) {
  check_adam_options(CheckSettings("ScheduleFree").non_negative("warmup_steps", rule.warmup_steps), rule);
}

void ScheduleFree::enter(Phase phase, const Parameters& parameters) {
  if (phase == Phase::evaluation) {
    for (State& state : parameter_states()) {
      if (state.updates > 0 && std::exchange(state.scalar(in_training_phase), 0) != 0)
        state.weight.assign(state.slot(average_slot));
    }
    return;
  }
  const FlushDenormals flush;
  for (const Parameter& parameter : parameters) {
    ParameterState& state = get_parameter_state(parameter);
    if (state.updates == 0 || state.frozen || !state.weight.requires_grad()) continue;
    const bool is_x_saved = std::exchange(state.scalar(in_training_phase), 1) != 0;
    apply_rule(state, state.weight, [&]<class T>(T) {
      return [is_x_saved, z_weight = T(1 - rule_.beta1)](T& w, T /*g*/, T& x, T& z_offset) {
        x = is_x_saved ? x : w;
        w = x + z_weight * z_offset;
      };
    });
  }
}

void ScheduleFree::update(const Update& update) {
  State& state = update.state;
  const bool is_first_update = update.t == 1;  // x, z and the gradient point still coincide
  require(is_first_update || std::exchange(state.scalar(in_training_phase), 0) != 0,
          "ScheduleFree computes gradients at training weights, but the model holds the evaluation weights: call "
          "step(parameters, loss) with a function that computes the loss, or enter(Phase::training, parameters) "
          "before each forward pass");
  const double lr = update.lr * static_cast<double>(update.t) / std::max(update.t, rule_.warmup_steps);
  // A step's weight in the average is the square of the maximum learning rate so far, which discounts the warm-up.
  const double max_lr = state.scalar(max_lr_so_far) = std::max(state.scalar(max_lr_so_far), lr);
  const double total_weight = state.scalar(weight_sum) += max_lr * max_lr;
  const double step_weight = total_weight > 0 ? max_lr * max_lr / total_weight : 0;
  apply_rule(state, update.gradient, [&]<class T>(T) {
    const auto update_ema = make_ema_update<T>(rule_.beta2);
    const auto compute_denominator = make_denominator<T>(rule_.eps, false);
    const T step_size = lr, decay = update.weight_decay,
            inverse_bias_correction = 1 / compute_bias_correction(rule_.beta2, update.t);
    const T average_weight = step_weight, one_minus_weight = 1 - step_weight;
    return [=](T& w, T g, T& x, T& z_offset, T& s) {
      s = update_ema(s, g * g);
      const T new_offset = z_offset - step_size * (g / compute_denominator(s * inverse_bias_correction) + decay * w);
      w = (is_first_update ? w : x) + average_weight * new_offset;
      z_offset = one_minus_weight * new_offset;
    };
  });
}

}  // namespace luge::optim

#include <cmath>

#include <luge/optim/rules.hpp>

#include "optim/moments.hpp"

namespace luge::optim {

template <class T>
void SGDRule::update(const Pass<T>& pass) const {
  pass([step_size = T(pass.lr)](T& w, T g) { w -= step_size * g; });
}

void MomentumRule::check(const CheckSettings& check) const {
  check.below_one("beta", beta);
  require(!accumulate || !bias_correction,
          "Momentum: bias_correction applies to a moving average, so it cannot be combined with accumulate");
}

// Polyak, 1964; Nesterov's form as in Sutskever et al., 2013.
template <class T>
void MomentumRule::update(const Pass<T>& pass) const {
  const T decay_factor = beta, gradient_weight = accumulate ? 1 : 1 - beta;
  const T step_size = pass.lr / (bias_correction ? compute_bias_correction(beta, pass.t + (nesterov ? 1 : 0)) : 1);
  const T v_factor = nesterov ? decay_factor : 1, g_factor = nesterov ? gradient_weight : 0;
  pass([=](T& w, T g, T& v) {
    v = decay_factor * v + gradient_weight * g;
    w -= step_size * (v_factor * v + g_factor * g);
  });
}

void RMSpropRule::check(const CheckSettings& check) const {
  check.below_one("beta", beta).positive("eps", eps).below_one("momentum", momentum);
}

// Tieleman and Hinton, 2012; centering and momentum from Graves, 2013.
template <class T>
void RMSpropRule::update(const Pass<T>& pass) const {
  const auto update_ema = make_ema_update<T>(beta);
  const auto compute_denominator = make_denominator<T>(eps, eps_inside_root);
  const T step_size = pass.lr, momentum_factor = momentum, centering = centered ? 1 : 0;
  if (!centered && momentum == 0) {
    return pass([=](T& w, T g, T& s) {
      s = update_ema(s, g * g);
      w -= step_size * g / compute_denominator(s);
    });
  }
  pass([=](T& w, T g, T& s, T& mean, T& b) {
    s = update_ema(s, g * g);
    mean = update_ema(mean, g);
    const T variance = s - centering * mean * mean;
    // Rounding can make `variance` negative.
    b = momentum_factor * b + g / compute_denominator(variance < 0 ? 0 : variance);
    w -= step_size * b;
  });
}

void AdamRule::check(const CheckSettings& check) const { check_adam_options(check, *this); }

// Kingma and Ba, 2015; AMSGrad from Reddi et al., 2018.
template <class T>
void AdamRule::update(const Pass<T>& pass) const {
  apply_adam_update(pass, beta1, beta2, compute_adam_coefficients(beta1, pass.t, nesterov),
                    make_denominator<T>(eps, eps_inside_root), amsgrad);
}

void AdagradRule::check(const CheckSettings& check) const {
  check.positive("eps", eps).non_negative("initial_accumulator", initial_accumulator);
}

// Duchi et al., 2011.
template <class T>
void AdagradRule::update(const Pass<T>& pass) const {
  const auto compute_denominator = make_denominator<T>(eps, eps_inside_root);
  const T step_size = pass.lr, initial_sum = pass.t == 1 ? initial_accumulator : 0;
  pass([=](T& w, T g, T& s) {
    s += initial_sum + g * g;
    w -= step_size * g / compute_denominator(s);
  });
}

void AdamWRule::check(const CheckSettings& check) const { check_adam_options(check, *this); }

// Loshchilov and Hutter, 2019.
template <class T>
void AdamWRule::update(const Pass<T>& pass) const {
  apply_adam_update(pass, beta1, beta2, compute_adam_coefficients(beta1, pass.t, nesterov),
                    make_denominator<T>(eps, eps_inside_root), amsgrad);
}

void NAdamRule::check(const CheckSettings& check) const {
  check_adam_options(check.non_negative("momentum_decay", momentum_decay), *this);
}

// Dozat, 2016.
template <class T>
void NAdamRule::update(const Pass<T>& pass) const {
  const auto compute_momentum = [&](double t) { return beta1 * (1 - std::pow(0.96, t * momentum_decay) / 2); };
  const double current_momentum = compute_momentum(pass.t), next_momentum = compute_momentum(pass.t + 1);
  double& momentum_product = pass.scalar(0);
  momentum_product = pass.t == 1 ? current_momentum : momentum_product * current_momentum;
  apply_adam_update(
      pass, beta1, beta2,
      {next_momentum / (1 - momentum_product * next_momentum), (1 - current_momentum) / (1 - momentum_product)},
      make_denominator<T>(eps, false));
}

void RAdamRule::check(const CheckSettings& check) const { check_adam_options(check, *this); }

// Liu et al., 2020.
template <class T>
void RAdamRule::update(const Pass<T>& pass) const {
  const double bias_correction2 = compute_bias_correction(beta2, pass.t);
  const double rho_infinity = 2 / (1 - beta2) - 1,
               rho = rho_infinity - 2 * static_cast<double>(pass.t) * (1 - bias_correction2) / bias_correction2;
  MomentCoefficients coefficients = compute_adam_coefficients(beta1, pass.t, false);
  if (rho <= 5) return apply_adam_update(pass, beta1, beta2, coefficients, [](T /*s*/) { return T{1}; });
  coefficients.v_factor *=
      std::sqrt((rho - 4) * (rho - 2) * rho_infinity / ((rho_infinity - 4) * (rho_infinity - 2) * rho));
  apply_adam_update(pass, beta1, beta2, coefficients,
                    make_denominator<T>(eps_after_correction ? eps : eps / std::sqrt(bias_correction2), false));
}

void AdamaxRule::check(const CheckSettings& check) const { check_adam_options(check, *this); }

// Kingma and Ba, 2015.
template <class T>
void AdamaxRule::update(const Pass<T>& pass) const {
  const auto update_ema = make_ema_update<T>(beta1);
  const T step_size = pass.lr / compute_bias_correction(beta1, pass.t), decay_factor = beta2,
          clamped_eps = clamp_eps<T>(eps);
  pass([=](T& w, T g, T& v, T& u) {
    v = update_ema(v, g);
    const T decayed = decay_factor * u, magnitude = std::abs(g) + clamped_eps;
    u = decayed > magnitude ? decayed : magnitude;
    w -= step_size * v / u;
  });
}

void AdadeltaRule::check(const CheckSettings& check) const { check.below_one("beta", beta).positive("eps", eps); }

// Zeiler, 2012.
template <class T>
void AdadeltaRule::update(const Pass<T>& pass) const {
  const auto update_ema = make_ema_update<T>(beta);
  const T step_size = pass.lr, clamped_eps = clamp_eps<T>(eps);
  pass([=](T& w, T g, T& s, T& u) {
    s = update_ema(s, g * g);
    const T delta = g / std::sqrt(s + clamped_eps) * std::sqrt(u + clamped_eps);
    u = update_ema(u, delta * delta);
    w -= step_size * delta;
  });
}

void LionRule::check(const CheckSettings& check) const { check.below_one("beta1", beta1).below_one("beta2", beta2); }

// Chen et al., 2023.
template <class T>
void LionRule::update(const Pass<T>& pass) const {
  const auto interpolate = make_ema_update<T>(beta1), update_ema = make_ema_update<T>(beta2);
  const T step_size = pass.lr;
  pass([=](T& w, T g, T& v) {
    const T direction = interpolate(v, g);
    w -= direction > 0 ? step_size : direction < 0 ? -step_size : direction;  // propagates NaN, as the other rules do
    v = update_ema(v, g);
  });
}

template class Elementwise<SGDRule>;
template class Elementwise<MomentumRule>;
template class Elementwise<RMSpropRule>;
template class Elementwise<AdamRule>;
template class Elementwise<AdagradRule>;
template class Elementwise<AdamWRule>;
template class Elementwise<NAdamRule>;
template class Elementwise<RAdamRule>;
template class Elementwise<AdamaxRule>;
template class Elementwise<AdadeltaRule>;
template class Elementwise<LionRule>;

}  // namespace luge::optim

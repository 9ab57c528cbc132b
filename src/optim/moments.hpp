// Moment estimates and other helpers that several update rules share.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include <luge/optim/elementwise.hpp>

namespace luge::optim {

/// Returns 1 - beta^t: the bias correction of a zero-initialized moving average after t updates.
inline double compute_bias_correction(double beta, Index t) {
  const auto updates = static_cast<double>(t);
  return (1 - beta) * updates > 40 ? 1 : 1 - std::pow(beta, updates);  // 1 - e^-40 rounds to 1
}

/// Returns the update function of an exponential moving average. 1 - beta is computed in double to avoid cancellation.
template <class T>
auto make_ema_update(double beta) {
  return [decay_factor = static_cast<T>(beta), one_minus_beta = static_cast<T>(1 - beta)](T average, T value) {
    return decay_factor * average + one_minus_beta * value;
  };
}

/// Converts `eps` to T. It must not underflow to 0, or a zero gradient would produce 0 / 0.
template <class T>
T clamp_eps(double eps) {
  return std::max(static_cast<T>(eps), std::numeric_limits<T>::min());
}

/// Returns a function of s: sqrt(s + eps) if `is_inside_root`, otherwise sqrt(s) + eps.
template <class T>
auto make_denominator(double eps, bool is_inside_root) {
  return [inner_eps = is_inside_root ? clamp_eps<T>(eps) : 0, outer_eps = is_inside_root ? 0 : clamp_eps<T>(eps)](T s) {
    return std::sqrt(s + inner_eps) + outer_eps;
  };
}

/// The update direction is `v_factor * v + g_factor * g`, where the first moment v already includes the gradient g.
struct MomentCoefficients {
  double v_factor = 1;
  double g_factor = 0;
};

/// Nesterov momentum, with a separate bias correction for each term (Dozat, 2016).
inline MomentCoefficients compute_nesterov_coefficients(double beta, Index t) {
  return {beta / compute_bias_correction(beta, t + 1), (1 - beta) / compute_bias_correction(beta, t)};
}

/// The update of Adam and its variants, which differ only in their constants:
/// w -= lr * (v_factor * v + g_factor * g) / compute_denominator(s / (1 - beta2^t)).
template <class T>
void apply_adam_update(const Pass<T>& pass, double beta1, double beta2, MomentCoefficients coefficients,
                       auto compute_denominator, bool amsgrad = false) {
  const auto update_first_moment = make_ema_update<T>(beta1), update_second_moment = make_ema_update<T>(beta2);
  const T v_factor = pass.lr * coefficients.v_factor, g_factor = pass.lr * coefficients.g_factor,
          inverse_bias_correction = 1 / compute_bias_correction(beta2, pass.t);
  if (amsgrad) {
    return pass([=](T& w, T g, T& v, T& s, T& max_s) {
      v = update_first_moment(v, g);
      s = update_second_moment(s, g * g);
      max_s = max_s > s ? max_s : s;
      w -= (v_factor * v + g_factor * g) / compute_denominator(max_s * inverse_bias_correction);
    });
  }
  pass([=](T& w, T g, T& v, T& s) {
    v = update_first_moment(v, g);
    s = update_second_moment(s, g * g);
    w -= (v_factor * v + g_factor * g) / compute_denominator(s * inverse_bias_correction);
  });
}

inline MomentCoefficients compute_adam_coefficients(double beta1, Index t, bool nesterov) {
  return nesterov ? compute_nesterov_coefficients(beta1, t)
                  : MomentCoefficients{.v_factor = 1 / compute_bias_correction(beta1, t)};
}

void check_adam_options(const CheckSettings& check, const auto& options) {
  check.below_one("beta1", options.beta1).below_one("beta2", options.beta2).positive("eps", options.eps);
}

}  // namespace luge::optim

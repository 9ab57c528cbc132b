// A user-defined update rule, timed by updates.cpp. See docs/performance.md.
#pragma once

#include <cmath>

#include <luge/optim/elementwise.hpp>

struct AdaBeliefRule {
  double lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  static constexpr auto name = "AdaBelief";

  template <class T>
  void update(const luge::optim::Pass<T>& pass) const {
    const T one_minus_beta1 = 1 - beta1, one_minus_beta2 = 1 - beta2, epsilon = eps;
    const T step_size = pass.lr / (1 - std::pow(beta1, pass.t)), bias_correction = 1 / (1 - std::pow(beta2, pass.t));
    pass([=](T& w, T g, T& v, T& s) {
      v += one_minus_beta1 * (g - v);
      s += one_minus_beta2 * ((g - v) * (g - v) - s);
      w -= step_size * v / (std::sqrt(s * bias_correction) + epsilon);
    });
  }
};
using AdaBelief = luge::optim::Elementwise<AdaBeliefRule>;

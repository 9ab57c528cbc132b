// The element-wise update rules. g is the gradient plus weight_decay * w. With decoupled decay, g is the gradient and w
// is first scaled by 1 - lr * weight_decay. t is the parameter's update count, starting at 1.
#pragma once

#include <luge/optim/elementwise.hpp>

namespace luge::optim {

/// w -= lr * g
struct SGDRule {
  double lr = 1e-3;
  double weight_decay = 0;

  static constexpr auto name = "SGD";
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// v = beta * v + (1 - beta) * g;  w -= lr * v
struct MomentumRule {
  double lr = 1e-3;
  double beta = 0.9;
  double weight_decay = 0;
  bool accumulate = false;       ///< v = beta * v + g, as in PyTorch.
  bool bias_correction = false;  ///< Uses v / (1 - beta^t) in the update.
  bool nesterov = false;         ///< Nesterov momentum: uses v after a second update with g.

  static constexpr auto name = "Momentum";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// s = beta * s + (1 - beta) * g²;  w -= lr * g / sqrt(s + eps)
struct RMSpropRule {
  double lr = 1e-2;
  double beta = 0.9;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;          ///< b = momentum * b + g / sqrt(s + eps);  w -= lr * b
  bool centered = false;        ///< Uses s minus the square of the average gradient in the update.
  bool eps_inside_root = true;  ///< If false, sqrt(s) + eps, as in PyTorch.

  static constexpr auto name = "RMSprop";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// v and s are the bias-corrected moving averages of g and g²;  w -= lr * v / (sqrt(s) + eps)
struct AdamRule {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;          ///< Uses the running maximum of s.
  bool eps_inside_root = false;  ///< sqrt(s + eps)
  bool nesterov = false;         ///< Nesterov momentum: uses v after a second update with g (optax's `nadam`).

  static constexpr auto name = "Adam";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// s += g²;  w -= lr * g / (sqrt(s) + eps)
struct AdagradRule {
  double lr = 1e-2;
  double eps = 1e-8;
  double weight_decay = 0;
  double initial_accumulator = 0;
  bool eps_inside_root = false;  ///< sqrt(s + eps), as in optax.

  static constexpr auto name = "Adagrad";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// Adam with decoupled weight decay.
struct AdamWRule {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool eps_inside_root = false;
  bool nesterov = false;

  static constexpr auto name = "AdamW";
  static constexpr bool decoupled_decay = true;
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// Adam with Nesterov momentum, whose coefficient increases as beta1 * (1 - 0.96^(t * momentum_decay) / 2).
struct NAdamRule {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum_decay = 4e-3;
  bool decoupled_decay = false;

  static constexpr auto name = "NAdam";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// Adam with variance rectification, which reduces the early steps. The first steps use momentum only.
struct RAdamRule {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
  bool decoupled_decay = false;
  bool eps_after_correction = false;  ///< Adds eps to the bias-corrected root, as Adam and optax do.

  static constexpr auto name = "RAdam";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// v as in Adam;  u = max(beta2 * u, |g| + eps);  w -= lr * v / u
struct AdamaxRule {
  double lr = 2e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto name = "Adamax";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// s averages g²;  d = g * sqrt(u + eps) / sqrt(s + eps);  u averages d²;  w -= lr * d
struct AdadeltaRule {
  double lr = 1;
  double beta = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;

  static constexpr auto name = "Adadelta";
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

/// w -= lr * sign(beta1 * v + (1 - beta1) * g);  v = beta2 * v + (1 - beta2) * g
struct LionRule {
  double lr = 1e-4;
  double beta1 = 0.9;
  double beta2 = 0.99;
  double weight_decay = 0;

  static constexpr auto name = "Lion";
  static constexpr bool decoupled_decay = true;
  void check(const CheckSettings& check) const;
  template <class T>
  void update(const Pass<T>& pass) const;
};

using SGD = Elementwise<SGDRule>;
using Momentum = Elementwise<MomentumRule>;
using RMSprop = Elementwise<RMSpropRule>;
using Adam = Elementwise<AdamRule>;
using Adagrad = Elementwise<AdagradRule>;
using AdamW = Elementwise<AdamWRule>;
using NAdam = Elementwise<NAdamRule>;
using RAdam = Elementwise<RAdamRule>;
using Adamax = Elementwise<AdamaxRule>;
using Adadelta = Elementwise<AdadeltaRule>;
using Lion = Elementwise<LionRule>;

extern template class Elementwise<SGDRule>;
extern template class Elementwise<MomentumRule>;
extern template class Elementwise<RMSpropRule>;
extern template class Elementwise<AdamRule>;
extern template class Elementwise<AdagradRule>;
extern template class Elementwise<AdamWRule>;
extern template class Elementwise<NAdamRule>;
extern template class Elementwise<RAdamRule>;
extern template class Elementwise<AdamaxRule>;
extern template class Elementwise<AdadeltaRule>;
extern template class Elementwise<LionRule>;

}  // namespace luge::optim

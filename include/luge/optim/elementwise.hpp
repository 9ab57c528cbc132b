// Turns a scalar update rule into an optimizer that makes one vectorized, multithreaded pass over each parameter.
#pragma once

#include <atomic>
#include <bit>
#include <type_traits>
#include <utility>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/optim/optimizer.hpp>

namespace luge::optim {

/// Runs `rule(T& w, T g, T& slot...)` on each element of a parameter, with as many state slots as `rule` takes.
/// `rule` receives `decay_factor * w` and `g + weight_decay * w`.
/// Clears `state.is_bounded` if a result is large or not finite.
template <class T, class... Slots>
void for_each_element(Optimizer::State& state, const Tensor& gradient, const auto& rule, T decay_factor = 1,
                      T weight_decay = 0, Slots*... slots) {
  static_assert(sizeof...(Slots) <= 6, "a rule takes (T& w, T g), then a T& for each state slot");
  if constexpr (std::is_invocable_v<decltype(rule), T&, T, Slots&...>) {
    const T* g = gradient.data<T>();
    T* w = state.weight.mutable_data<T>();
    const Index size = state.weight.numel();
    using Bits = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
    constexpr T inverse_limit = sizeof(T) == 4 ? 0x1p-62 : 0x1p-510;
    const bool has_decay = decay_factor != 1 || weight_decay != 0;
    parallel_for(size, size < shared_matrix_size ? size : element_grain / 2, [&](Index begin, Index end) {
      Bits overflow = 0;
      vectorized([=, result = &overflow] {
        Bits flags = 0;
#ifndef __clang__  // clang checks for aliasing at run time, and its pragma warns about any rule that calls a function
#pragma GCC ivdep
#endif
        for (Index i = begin; i < end; ++i) {
          T weight = w[i], decayed_gradient = g[i];
          if (has_decay) {
            decayed_gradient += weight_decay * weight;
            weight *= decay_factor;
          }
          rule(weight, decayed_gradient, slots[i]...);
          // The sum is not finite if any operand is not. Each further operation here slows Adam by 8%.
          T sum = weight;
          if constexpr (sizeof...(Slots) > 0) sum += (... * slots[i]);
          flags |= std::bit_cast<Bits>(sum * inverse_limit);
          w[i] = weight;
        }
        *result = flags;
      });
      // The exponent's top bit is set from 2 up.
      if ((overflow & std::bit_cast<Bits>(T{2})) != 0)
        std::atomic_ref(state.is_bounded).store(false, std::memory_order_relaxed);
    });
  } else {
    for_each_element(state, gradient, rule, decay_factor, weight_decay, slots...,
                     state.slot(sizeof...(Slots)).mutable_data<T>());
  }
}

/// The context of a rule for one parameter in one step. T is float or double.
template <class T>
class Pass {
 public:
  Pass(const Optimizer::Update& update, bool decoupled_decay)
      : lr(update.lr), t(update.t), update_(update), decoupled_(decoupled_decay) {}

  double lr;  ///< The learning rate, including the schedule's factor.
  Index t;    ///< The parameter's update count, starting at 1.

  /// A per-parameter scalar that persists across steps. Initially 0.
  double& scalar(std::size_t index) const { return update_.state.scalar(index); }

  /// Runs `rule(T& w, T g, T& state...)` on each element, with as many state slots as `rule` takes, each initially 0.
  /// Weight decay has already been applied.
  void operator()(const auto& rule) const {
    const double decay = update_.weight_decay;
    for_each_element<T>(update_.state, update_.gradient, rule, decoupled_ ? 1 - lr * decay : 1, decoupled_ ? 0 : decay);
  }

 private:
  const Optimizer::Update& update_;
  bool decoupled_;
};

/// The optimizer for a `Rule`: a struct of options, including `lr` and `weight_decay`, which also has
/// - `static constexpr auto name`;
/// - `template <class T> void update(const Pass<T>& pass) const`;
/// - optionally `void check(const CheckSettings&) const`;
/// - optionally `Settings settings() const`, with the options that `describe` omits, for a resumed run to compare;
/// - optionally `decoupled_decay = true`, to scale weights by `1 - lr * weight_decay` and leave the gradient unchanged.
template <class Rule>
class Elementwise final : public Optimizer {
 public:
  explicit Elementwise(const Rule& rule = {}, OptimizerOptions options = {})
      : Optimizer(Rule::name, rule.lr, rule.weight_decay, std::move(options)), rule_(rule) {
    const CheckSettings check(Rule::name);
    if constexpr (requires { rule.check(check); }) rule.check(check);
  }

  std::string name() const override { return Rule::name; }
  Settings settings() const override {
    Settings merged = describe(rule_);
    if constexpr (requires { rule_.settings(); }) merged.merge(rule_.settings());
    return merged;
  }

 private:
  void update(const Update& update) override;
  bool is_elementwise() const override { return true; }

  Rule rule_;
};

template <class Rule>
void Elementwise<Rule>::update(const Update& update) {
  bool decoupled = false;
  if constexpr (requires { rule_.decoupled_decay; }) decoupled = rule_.decoupled_decay;
  dispatch_floating(update.state.weight.dtype(), Rule::name,
                    [&]<class T>(T) { rule_.update(Pass<T>(update, decoupled)); });
}

}  // namespace luge::optim

#pragma once

#include <map>
#include <string>

#include <luge/core/error.hpp>

namespace luge::optim {

/// Options by name, as text.
using Settings = std::map<std::string, std::string>;

/// Formats the members of `options` that have a built-in optimizer's option names. `lr` is state, so it is omitted.
Settings describe(const auto& options) {
  Settings settings;
#define LUGE_DESCRIBE(member) \
  if constexpr (requires { +options.member; }) settings[#member] = fmt::format("{}", options.member);
  // clang-format off
  LUGE_DESCRIBE(weight_decay) LUGE_DESCRIBE(decoupled_decay) LUGE_DESCRIBE(beta) LUGE_DESCRIBE(beta1)
  LUGE_DESCRIBE(beta2) LUGE_DESCRIBE(momentum) LUGE_DESCRIBE(momentum_decay) LUGE_DESCRIBE(nesterov)
  LUGE_DESCRIBE(accumulate) LUGE_DESCRIBE(bias_correction) LUGE_DESCRIBE(centered) LUGE_DESCRIBE(amsgrad)
  LUGE_DESCRIBE(eps) LUGE_DESCRIBE(eps_inside_root) LUGE_DESCRIBE(eps_after_correction) LUGE_DESCRIBE(warmup_steps)
  LUGE_DESCRIBE(initial_accumulator) LUGE_DESCRIBE(iterations) LUGE_DESCRIBE(match_adamw) LUGE_DESCRIBE(history)
  LUGE_DESCRIBE(line_search) LUGE_DESCRIBE(damping) LUGE_DESCRIBE(gradient_tolerance) LUGE_DESCRIBE(change_tolerance)
#undef LUGE_DESCRIBE
  return settings;
  // clang-format on
}

}  // namespace luge::optim

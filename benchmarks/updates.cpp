// Times the optimizer update in float32, as peers/updates_torch.py does for PyTorch. See docs/performance.md.
// usage: updates [adam|own|faded|clipped|OPTIMIZER ...]
#include <vector>

#include <luge/luge.hpp>

#include "adabelief.hpp"
#include "timing.hpp"

using namespace luge;

namespace {

/// Updates four `side` x `side` matrices. With `decay_state`, one random gradient is followed by 2,000 zero gradients,
/// which decay the optimizer state to denormals.
void time_updates(const std::string& name, Optimizer&& optimizer, Index side, bool decay_state = false) {
  Parameters parameters;
  Evaluation random_gradients, zero_gradients;
  for (const char* key : {"a", "b", "c", "d"}) {
    parameters.push_back({key, variable(randn({side, side}))});
    random_gradients.gradients.add(parameters.back().value, randn({side, side}));
    if (decay_state) zero_gradients.gradients.add(parameters.back().value, zeros({side, side}));
  }
  const auto step = [&](const Evaluation& evaluation) {
    optimizer.enter(Optimizer::Phase::training, parameters);
    optimizer.step(parameters, evaluation.gradients);
  };
  step(random_gradients);
  for (int i = 0; decay_state && i < 2000; ++i) step(zero_gradients);
  report_timing(fmt::format("{} {}", name, 4 * side * side),
                [&] { step(decay_state ? zero_gradients : random_gradients); });
}

void time_workload(const std::string& name) {
  constexpr Index small = 50, medium = 250, large = 1582;
  if (name == "adam") {
    for (const Index side : {small, medium, large}) time_updates(name, optim::Adam{}, side);
  } else if (name == "own") {
    for (const Index side : {small, medium, large}) time_updates(name, AdaBelief{}, side);
  } else if (name == "faded") {
    time_updates(name, optim::Adam{}, medium, true);
  } else if (name == "clipped") {
    time_updates(name, optim::Adam{{}, {.clip_norm = 1}}, medium);
  } else {
    time_updates(name, std::move(*optim::make(name)), medium);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> names(argv + 1, argv + argc);
  if (names.empty()) names = {"adam", "own", "faded", "clipped"};
  for (const std::string& name : names) time_workload(name);
} catch (const Error& error) {
  fmt::print(stderr, "usage: updates [adam|own|faded|clipped|OPTIMIZER ...]\n{}\n", error.what());
  return 2;
}

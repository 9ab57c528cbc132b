#include <fmt/format.h>
#include <fmt/ranges.h>

#include <functional>
#include <ranges>

#include <luge/optim/lbfgs.hpp>
#include <luge/optim/muon.hpp>
#include <luge/optim/named.hpp>
#include <luge/optim/rules.hpp>
#include <luge/optim/schedule_free.hpp>

namespace luge {
namespace {

template <class Signature>
using Registry = std::vector<std::pair<std::string, std::function<Signature>>>;

std::vector<std::string> list_names(const auto& registry) {
  return registry | std::views::keys | std::ranges::to<std::vector>();
}

auto find_factory(const auto& registry, std::string_view name, std::string_view kind) {
  for (const auto& [entry_name, factory] : registry) {
    if (entry_name == name) return factory;
  }
  fail("unknown {} \"{}\"; expected one of {}", kind, name, fmt::format("{}", fmt::join(list_names(registry), ", ")));
}

template <class OptimizerType, class Options>
auto make_factory(const Options& defaults) {
  return [defaults](const optim::MakeOptions& overrides) -> Owned<Optimizer> {
    Options options = defaults;
    options.lr = overrides.lr.value_or(options.lr);
    options.weight_decay = overrides.weight_decay.value_or(options.weight_decay);
    return OptimizerType{options};
  };
}

template <class Rule>
auto make_factory(Rule defaults) {
  return make_factory<optim::Elementwise<Rule>>(defaults);
}

Registry<Owned<Optimizer>(const optim::MakeOptions&)> make_optimizer_registry() {
  using namespace optim;
  return {
      {"sgd", make_factory(SGDRule{.lr = 0.2})},
      {"momentum", make_factory(MomentumRule{.lr = 0.5})},
      {"nesterov", make_factory(MomentumRule{.lr = 0.5, .nesterov = true})},
      {"rmsprop", make_factory(RMSpropRule{.lr = 2e-3})},
      {"adam", make_factory(AdamRule{.lr = 2e-3})},
      {"adagrad", make_factory(AdagradRule{.lr = 2e-2})},
      {"adamw", make_factory(AdamWRule{.lr = 2e-3})},
      {"nadam", make_factory(NAdamRule{.lr = 2e-3})},
      {"radam", make_factory(RAdamRule{.lr = 5e-3})},
      {"adamax", make_factory(AdamaxRule{.lr = 5e-3})},
      {"adadelta", make_factory(AdadeltaRule{})},
      {"lion", make_factory(LionRule{.lr = 3e-4})},
      {"schedule-free", make_factory<ScheduleFree>(ScheduleFreeOptions{.lr = 1e-2})},
      {"muon", make_factory<Muon>(MuonOptions{.lr = 5e-3})},
      {"lbfgs",
       make_factory<LBFGS>(LBFGSOptions{.lr = 10, .history = 5, .iterations = 1, .line_search = false, .damping = 30})},
  };
}

Registry<Owned<LRSchedule>()> make_schedule_registry() {
  using namespace schedule;
  return {
      {"constant", [] { return Constant{}; }},
      {"cosine", [] { return Cosine{}; }},
      {"warmup-cosine", [] { return Warmup{Cosine{}}; }},
      {"cosine-restarts", [] { return CosineRestarts{{.period = 5}}; }},
      {"one-cycle", [] { return OneCycle{}; }},
      {"linear", [] { return Linear{}; }},
      {"exponential", [] { return Exponential{{.gamma = 0.8}}; }},
      {"inverse-time", [] { return InverseTime{}; }},
      {"inverse-sqrt", [] { return InverseSqrt{}; }},
      {"step", [] { return Step{{.every = 4}}; }},
  };
}

}  // namespace

std::vector<std::string> optim::names() { return list_names(make_optimizer_registry()); }

Owned<Optimizer> optim::make(std::string_view name, MakeOptions settings, OptimizerOptions options) {
  Owned<Optimizer> optimizer = find_factory(make_optimizer_registry(), name, "optimizer")(settings);
  optimizer->configure(std::move(options));
  return optimizer;
}

std::vector<std::string> schedule::names() { return list_names(make_schedule_registry()); }

Owned<LRSchedule> schedule::make(std::string_view name) {
  return find_factory(make_schedule_registry(), name, "schedule")();
}

}  // namespace luge

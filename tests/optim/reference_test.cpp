// Optimizers and schedules against recorded results of torch.optim and optax: see tests/fixtures/optimizers/record.py.
#include <algorithm>

#include "support/support.hpp"

using namespace luge::optim;
using namespace luge::schedule;

namespace {

constexpr Index step_count = 100;

Tensor make_indices() { return arange(23, f64); }

Tensor compute_quartic_loss(const Tensor& x, const Tensor& target) {
  const Tensor residual = x - cast(target, x.dtype());
  return sum(cast(0.25 + make_indices() / 8, x.dtype()) * residual * residual) / 2 +
         sum(square(slice(residual, 0, 1) * slice(residual, 0, 0, -1))) / 4;
}

Tensor compute_time_varying_loss(const Tensor& x, Index step) {
  return compute_quartic_loss(x, sin(1.7 * make_indices()) + sin(square(make_indices()) + 0.7 * step) / 2);
}
Tensor compute_stationary_loss(const Tensor& x, Index /*step*/) {
  return compute_quartic_loss(x, sin(1.7 * make_indices()));
}
Tensor compute_scaled_loss(const Tensor& x, Index step) { return compute_stationary_loss(x, step) / 128; }

class ReferenceChecker {
 public:
  using Tolerances = std::map<DType, double>;

  explicit ReferenceChecker(const std::string& name)
      : records_(io::read_safetensors(get_fixture_path("optimizers/" + name + ".safetensors")).tensors) {}

  /// Runs `optimizer` in each dtype. The runs have different tensors, so they share no state.
  void check(const std::string& name, Optimizer&& optimizer,
             decltype(&compute_time_varying_loss) compute_loss = compute_time_varying_loss,
             const Tolerances& tolerances = {{f64, 1e-9}, {f32, 1e-5}}) {
    for (const auto& [dtype, tolerance] : tolerances) {
      const Tensor start = cast(cos(square(make_indices())), dtype);
      const Parameters parameters{{"wide", variable(reshape(slice(start, 0, 0, 12), {3, 4}))},
                                  {"tall", variable(reshape(slice(start, 0, 12, 20), {4, 2}))},
                                  {"bias", variable(slice(start, 0, 20))}};
      const auto flatten_weights = [&] {
        return cat({flatten(parameters[0].value), flatten(parameters[1].value), parameters[2].value});
      };
      Tensors trajectory;
      for (Index step = 0; step < step_count; ++step) {
        optimizer.step(parameters, [&] { return compute_loss(flatten_weights(), step); });
        trajectory.push_back(cast(detach(flatten_weights()), f64));
      }
      check_record(fmt::format("{} {}", name, dtype),
                   cat({matmul(stack(trajectory), cos(make_indices())) / 2, trajectory.back()}), tolerance);
    }
  }

  /// Each step is an epoch.
  void check(const std::string& name, const LRSchedule& schedule) {
    std::vector<double> factors(step_count);
    for (Index epoch = 0; epoch < step_count; ++epoch)
      factors[epoch] = schedule.factor({epoch + 1, epoch, step_count, step_count});
    check_record(name, tensor({step_count}, factors), 1e-9);
  }

  std::size_t count_unchecked() const { return records_.size(); }

 private:
  void check_record(const std::string& name, const Tensor& actual, double tolerance) {
    INFO(name);
    const auto record = std::ranges::find(records_, name, &Parameter::name);
    REQUIRE(record != records_.end());
    const double error = max(abs(actual - cast(record->value, f64))).item();
    CHECK(error <= tolerance);
    records_.erase(record);
  }

  StateDict records_;
};

}  // namespace

TEST_CASE("optimizers and schedules: match torch.optim for 100 steps") {
  ReferenceChecker torch("torch");
  torch.check("sgd", SGD{{.lr = 0.05, .weight_decay = 0.1}});
  torch.check("momentum", Momentum{{.lr = 0.01, .accumulate = true}});
  torch.check("nesterov", Momentum{{.lr = 0.01, .accumulate = true, .nesterov = true}});
  torch.check("rmsprop", RMSprop{{.beta = 0.99, .eps_inside_root = false}});
  torch.check("rmsprop centered", RMSprop{{.lr = 0.001,
                                           .beta = 0.99,
                                           .weight_decay = 0.1,
                                           .momentum = 0.5,
                                           .centered = true,
                                           .eps_inside_root = false}});
  torch.check("adagrad", Adagrad{{.lr = 0.1, .eps = 1e-10, .weight_decay = 0.1, .initial_accumulator = 0.2}});
  torch.check("adam", Adam{{.lr = 0.01, .weight_decay = 0.1}});
  torch.check("amsgrad", Adam{{.lr = 0.01, .beta1 = 0.8, .beta2 = 0.9, .amsgrad = true}});
  torch.check("adamw", AdamW{{.lr = 0.01}});
  torch.check("nadam", NAdam{});
  torch.check("nadam decoupled", NAdam{{.lr = 0.01, .weight_decay = 0.1, .decoupled_decay = true}});
  torch.check("radam", RAdam{{.lr = 0.05, .eps = 1e-3, .weight_decay = 0.1}});
  torch.check("adamax", Adamax{{.weight_decay = 0.1}});
  torch.check("adadelta", Adadelta{{.weight_decay = 0.1}});
  torch.check("clip value", Adam{{.lr = 0.01, .weight_decay = 0.1}, {.clip_value = 0.3}});
  torch.check("groups", AdamW{{.lr = 0.01, .weight_decay = 0.1},
                              {.groups = {{.match = "wide", .lr_scale = 0.3},
                                          {.match = "tall", .frozen = true},
                                          {.match = "bias", .weight_decay = 0}}}});

  // PyTorch orthogonalizes in bfloat16 (8 significant bits). The other two records were made with that cast removed.
  torch.check("muon bfloat16", Muon{{.lr = 0.01, .weight_decay = 0.1, .match_adamw = false, .eps = 1e-12}},
              compute_time_varying_loss, {{f64, 4e-3}, {f32, 4e-3}});
  torch.check("muon", Muon{{.lr = 0.01, .weight_decay = 0.1, .eps = 1e-12}});
  torch.check("muon original",
              Muon{{.lr = 0.01, .weight_decay = 0.1, .nesterov = false, .match_adamw = false, .eps = 1e-12}});

  // Initial step sizes that are acceptable, far too large and far too small cover each branch of the line search.
  torch.check("lbfgs", LBFGS{{.iterations = 1}}, compute_stationary_loss);
  torch.check("lbfgs long", LBFGS{{.lr = 30, .history = 3, .iterations = 2}}, compute_stationary_loss);
  // In float32, the search from such a small step size depends on rounding: PyTorch diverges from its float64 run.
  torch.check("lbfgs short", LBFGS{{.lr = 0.02, .history = 3, .iterations = 1}}, compute_stationary_loss,
              {{f64, 1e-9}});
  torch.check("lbfgs fixed", LBFGS{{.lr = 0.05, .history = 5, .iterations = 1, .line_search = false}},
              compute_stationary_loss);

  torch.check("step", Step{{.every = 7}});
  torch.check("exponential", Exponential{});
  torch.check("manual", Manual{{30, 0.1}, {80, 0.01}});
  torch.check("linear", Linear{{.from = 0.9, .to = 0.2, .length = 80}});
  torch.check("cosine", Cosine{{.to = 0.1}});
  torch.check("restarts", CosineRestarts{{.period = 7, .growth = 2, .to = 0.1}});
  torch.check("even restarts", CosineRestarts{});
  torch.check("one-cycle", OneCycle{});
  torch.check("warmup", Warmup{Cosine{}, {.steps = 10, .from = 0.1}});
  torch.check("join", Join{Exponential{{.gamma = 0.9}}, 40, Linear{}});
  CHECK(torch.count_unchecked() == 0);
}

TEST_CASE("optimizers and schedules: match optax for 100 steps") {
  ReferenceChecker optax("optax");
  optax.check("sgd", SGD{{.lr = 0.05}});
  optax.check("nesterov", Momentum{{.lr = 0.01, .accumulate = true, .nesterov = true}});
  optax.check("rmsprop", RMSprop{{.eps = 1e-3}});
  optax.check("rmsprop centered", RMSprop{{.lr = 0.001, .momentum = 0.5, .centered = true}});
  optax.check("adagrad", Adagrad{{.lr = 0.1, .eps = 1e-7, .initial_accumulator = 0.1, .eps_inside_root = true}});
  optax.check("adam", Adam{{.lr = 0.01}});
  optax.check("adam eps_root", Adam{{.lr = 0.01, .eps = 1e-3, .eps_inside_root = true}});
  optax.check("adamw", AdamW{{.lr = 0.01, .weight_decay = 0.1}});
  optax.check("nadam", Adam{{.lr = 0.01, .nesterov = true}});
  optax.check("radam", RAdam{{.lr = 0.05, .eps = 1e-3, .eps_after_correction = true}});
  optax.check("adamax", Adamax{{.lr = 0.01}});
  optax.check("adadelta", Adadelta{});
  optax.check("lion", Lion{{.lr = 0.01, .weight_decay = 0.1}});
  optax.check("muon", Muon{{.lr = 0.01, .weight_decay = 0.1, .bias_correction = true}});
  optax.check("schedule-free", ScheduleFree{{.lr = 0.02, .weight_decay = 0.1}});
  optax.check("clip norm", SGD{{.lr = 0.05}, {.clip_norm = 4}});
  optax.check("clip both", Adam{{.lr = 0.01}, {.clip_norm = 4, .clip_value = 0.5}});
  optax.check("lbfgs fixed",
              LBFGS{{.lr = 0.05, .history = 5, .iterations = 1, .line_search = false, .change_tolerance = 0}},
              compute_scaled_loss);

  optax.check("step", Step{{.every = 7}});
  optax.check("exponential", Exponential{});
  optax.check("manual", Manual{{30, 0.1}, {80, 0.01}});
  optax.check("linear", Linear{{.from = 0.9, .to = 0.2, .length = 80}});
  optax.check("cosine", Cosine{{.to = 0.1, .length = 80}});
  optax.check("restarts", CosineRestarts{{.period = 15, .growth = 2, .by = Unit::step}});
  optax.check("one-cycle", OneCycle{{.rise = 28 / 91.0, .length = 91}});
  optax.check("warmup", Warmup{Cosine{}, {.steps = 10, .from = 0}});
  optax.check("join", Join{Cosine{}, 40, Linear{}, Unit::step});
  CHECK(optax.count_unchecked() == 0);
}

// The six claims that the `optimizers` example plots, each on several seeds.
#include "../../examples/optimizers_claims.hpp"
#include "support/support.hpp"

using namespace claims;

namespace {

void for_each_seed(FunctionRef<void()> body) {
  for (std::uint64_t value = 1; value <= 5; ++value) {
    CAPTURE(value);
    seed(value);
    body();
  }
}

Tensor to_tensor(const Values& values) { return tensor({values.size()}, values); }
Tensor compute_differences(const Tensor& x) { return slice(x, 0, 1) - slice(x, 0, 0, -1); }
Tensor compute_distances(const Trajectory& trail) {
  return sqrt(square(to_tensor(trail.x)) + square(to_tensor(trail.y)));
}
double compute_tail_mean(Index count, const Tensor& x) { return mean(slice(x, 0, -count)).item(); }

}  // namespace

TEST_CASE("SGD: full batches converge monotonically, single samples fluctuate, and mini-batches are in between") {
  for_each_seed([] {
    const Regression problem;
    const Tensor batch = compute_distances(problem.run(256, 300)), mini_batch = compute_distances(problem.run(16, 300)),
                 stochastic = compute_distances(problem.run(1, 300));
    CHECK(max(compute_differences(batch)).item() < 0);
    CHECK(mean(compute_differences(stochastic) > 0).item() > 0.3);
    CHECK(compute_tail_mean(100, batch) < 1e-3);
    CHECK(compute_tail_mean(100, mini_batch) > 1e-2);
    CHECK(compute_tail_mean(100, stochastic) > 2 * compute_tail_mean(100, mini_batch));
    CHECK(compute_tail_mean(100, stochastic) < 1);
  });
}

TEST_CASE("WeightedAverage: beta 0.5 tracks noise, 0.9 smooths, 0.98 lags; bias correction fixes the first values") {
  for_each_seed([] {
    const DailyTemperatures year;
    const auto compute_average = [&](double beta, bool bias_correction = true) {
      return to_tensor(year.compute_moving_average({beta, bias_correction}));
    };
    const auto compute_jitter = [&](const Tensor& x) { return mean(abs(compute_differences(x))).item(); };
    const auto compute_error = [&](double beta) { return mean(abs(compute_average(beta) - year.season)).item(); };
    CHECK(compute_jitter(compute_average(0.5)) > 3 * compute_jitter(compute_average(0.9)));
    CHECK(compute_error(0.9) < std::min(compute_error(0.5), compute_error(0.98)));
    CHECK(argmax(compute_average(0.98)).item() > argmax(year.season).item() + 25);

    const auto compute_initial_mean = [](const Tensor& x) { return mean(slice(x, 0, 0, 20)).item(); };
    CHECK(compute_initial_mean(compute_average(0.98, false)) < 0.3 * compute_initial_mean(year.measured));
    CHECK(std::abs(compute_initial_mean(compute_average(0.98)) / compute_initial_mean(year.measured) - 1) < 0.3);
  });
}

TEST_CASE("Momentum, RMSprop, Adam: oscillate less than SGD when ill-conditioned, and converge where it diverges") {
  for_each_seed([] {
    const Tensor start = make_point(-4, 1) * (0.5 + rand({2}, f64));
    const auto run_optimizer = [&](const char* name, double lr) {
      return minimize(std::move(*optim::make(name, {lr})), start, 100, valley_loss);
    };
    const auto compute_oscillation = [&](const char* name) {
      return sum(abs(compute_differences(to_tensor(run_optimizer(name, 0.075).y)))).item();
    };
    const auto compute_final_distance = [&](const char* name, double lr) {
      return compute_tail_mean(10, compute_distances(run_optimizer(name, lr)));
    };
    CHECK(compute_final_distance("sgd", 0.3) > 1e6);
    for (const char* name : {"momentum", "rmsprop", "adam"}) {
      CAPTURE(name);
      CHECK(compute_oscillation(name) < 0.6 * compute_oscillation("sgd"));
      CHECK(compute_final_distance(name, 0.3) < 0.3);
    }
    // The limits: RMSprop does not converge at a constant learning rate, and Momentum's maximum stable learning rate is
    // 19 times SGD's.
    CHECK(compute_final_distance("rmsprop", 0.3) > 0.1);
    CHECK(compute_final_distance("momentum", 1.5) < 0.3);
    CHECK(compute_final_distance("momentum", 1.6) > 1e6);
  });
}

TEST_CASE("Cosine: a decaying learning rate converges closer to the minimum than a constant one") {
  for_each_seed([] {
    const Regression problem;
    CHECK(compute_tail_mean(100, compute_distances(problem.run(4, 1000, schedule::Cosine{}))) <
          0.2 * compute_tail_mean(100, compute_distances(problem.run(4, 1000))));
  });
}

TEST_CASE("accumulating Momentum, RMSprop, Adam: escape a saddle point before SGD; averaging Momentum does not") {
  for_each_seed([] {
    const Tensor start = make_point(1, 1e-4) * (0.5 + rand({2}, f64));
    const auto count_escape_steps = [&](Optimizer&& optimizer) {
      return sum(to_tensor(minimize(std::move(optimizer), start, 1200, saddle_loss).y) < 1).item();
    };
    const double sgd_result = count_escape_steps(optim::SGD{{.lr = 0.01}});
    CHECK(count_escape_steps(optim::Momentum{{.lr = 0.01, .accumulate = true}}) < sgd_result / 4);
    CHECK(count_escape_steps(optim::RMSprop{{.lr = 0.01}}) < sgd_result / 4);
    CHECK(count_escape_steps(optim::Adam{{.lr = 0.01}}) < sgd_result / 4);
    CHECK(count_escape_steps(optim::Momentum{{.lr = 0.01}}) > sgd_result);
  });
}

TEST_CASE("Adagrad: takes larger steps on rare features, and fits them faster than SGD at its best learning rate") {
  for_each_seed([] {
    const SparseFeatures problem;
    const auto sgd_result = problem.find_best_run<optim::SGD>(), adagrad = problem.find_best_run<optim::Adagrad>();
    const auto compute_step_size_ratio = [](const SparseFeatures::Run& run) {
      return compute_tail_mean(20, to_tensor(run.step_size)) / mean(slice(to_tensor(run.step_size), 0, 0, 20)).item();
    };
    const auto count_steps_to_converge = [](const SparseFeatures::Run& run) {
      return sum(to_tensor(run.rare_error) > 0.2).item();
    };
    CHECK(compute_step_size_ratio(sgd_result) == doctest::Approx(1));
    CHECK(compute_step_size_ratio(adagrad) > 3);
    CHECK(count_steps_to_converge(adagrad) < count_steps_to_converge(sgd_result) / 2);
  });
}

// A physics-informed network: it learns a damped oscillation from only its differential equation.
//     u'' + 2 d u' + (d² + w²) u = 0,   u(0) = 1,   u'(0) = -d,   whose solution is exp(-d t) cos(w t).
#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "run.hpp"

using namespace luge;

namespace {

constexpr double damping = 1;
constexpr double frequency = 8;

void solve_oscillator(Index adam_steps, Index lbfgs_steps) {
  const Stopwatch clock;
  nn::Sequential network = models::mlp({1, 32, 32, 32, 1}, {.activation = Activation::tanh});
  network.to(f64);  // L-BFGS needs more precision in the loss than float32 has
  // This form satisfies both initial conditions for any network output.
  const auto predict_solution = [&](const Tensor& t) { return 1 - damping * t + square(t) * 10 * network(4 * t - 2); };

  const Tensor t = variable(reshape(linspace(0, 1, 128, f64), {-1, 1}));
  const auto compute_residual = [&] {
    // u[i] depends only on t[i], so the gradient of sum(u) holds each derivative.
    const Tensor u = predict_solution(t);
    const Tensor velocity = grad(sum(u), t);
    const Tensor acceleration = grad(sum(velocity), t);
    return mean(square(acceleration + 2 * damping * velocity + (damping * damping + frequency * frequency) * u));
  };
  const auto minimize = [&](Optimizer&& optimizer, Index steps) {
    for (Index step = 0; step < steps; ++step) optimizer.step(network.parameters(), compute_residual);
    fmt::print(stderr, "{}: residual {:.3g} after {} steps\n", optimizer.name(), compute_residual().item(), steps);
  };
  minimize(optim::Adam{{.lr = 3e-3}}, adam_steps);
  minimize(optim::LBFGS{}, lbfgs_steps);

  const Tensor times = reshape(linspace(0, 1, 1001, f64), {-1, 1});
  const Tensor exact = exp(-damping * times) * cos(frequency * times);
  fmt::print("relative_error={:.3g} seconds={:.2f}\n", (norm(predict_solution(times) - exact) / norm(exact)).item(),
             clock.get_seconds());
}

}  // namespace

int main(int argc, char** argv) {
  Index adam_steps = 1000;
  Index lbfgs_steps = 30;
  std::uint64_t random_seed = 1;
  CLI::App app{"Solves a damped oscillator's equation with a network, by Adam and then L-BFGS."};
  app.option_defaults()->always_capture_default();
  app.add_option("--adam-steps", adam_steps, "Steps of Adam");
  app.add_option("--lbfgs-steps", lbfgs_steps, "Steps of L-BFGS, each of up to 20 iterations");
  app.add_option("--seed", random_seed, "The random seed, for initialization");
  return run_example(app, argc, argv, [&] {
    seed(random_seed);
    solve_oscillator(adam_steps, lbfgs_steps);
  });
}

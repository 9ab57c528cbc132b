// Learns to balance a pole on a cart by policy gradients (REINFORCE), in a custom loop with no Trainer.
#include <numbers>

#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

#include "run.hpp"

using namespace luge;

namespace {

constexpr Index max_steps = 500;

// A batch of cart-pole environments, with the equations and limits of Barto, Sutton and Anderson (1983).
struct Carts {
  explicit Carts(Index count) : state(0.1 * rand({count, 4}) - 0.05), upright(ones({count}, boolean)) {}

  // Advances one time step. Action 1 pushes a cart to the right, and 0 to the left.
  void apply_actions(const Tensor& actions) {
    constexpr double gravity = 9.8, pole_mass = 0.1, mass = 1.1, half_length = 0.5, time_step = 0.02;
    const Tensor velocity = select(state, 1, 1), angle = select(state, 1, 2), angular_velocity = select(state, 1, 3);
    const Tensor thrust = (20 * actions - 10 + pole_mass * half_length * square(angular_velocity) * sin(angle)) / mass;
    const Tensor angular_acceleration = (gravity * sin(angle) - cos(angle) * thrust) /
                                        (half_length * (4.0 / 3 - pole_mass * square(cos(angle)) / mass));
    const Tensor acceleration = thrust - pole_mass * half_length * angular_acceleration * cos(angle) / mass;
    state =
        where(unsqueeze(upright, 1),
              state + time_step * stack({velocity, acceleration, angular_velocity, angular_acceleration}, 1), state);
    upright = upright & (abs(select(state, 1, 0)) <= 2.4) & (abs(select(state, 1, 2)) <= 12 * std::numbers::pi / 180);
  }

  Tensor state;  // each row: position, velocity, angle, angular velocity
  Tensor upright;
};

// One episode for each cart, as [steps, carts, *]. Each step that a cart begins upright has reward 1.
struct Episodes {
  Tensor states, actions, rewards;

  double compute_mean_return() const { return mean(sum(rewards, 0)).item(); }
};

Episodes sample_episodes(const nn::Layer& policy, Index count) {
  const NoGrad guard;
  Tensors states, actions, rewards;
  for (Carts carts(count); std::ssize(states) < max_steps && sum(carts.upright).item() > 0;
       carts.apply_actions(actions.back())) {
    states.push_back(carts.state);
    actions.push_back(Categorical{policy(carts.state)}.sample());
    rewards.push_back(cast(carts.upright, f32));
  }
  return {stack(states), stack(actions), stack(rewards)};
}

// The discounted return from each step, minus its mean over the carts that were still upright.
Tensor compute_advantages(const Tensor& rewards) {
  Tensors returns(rewards.size(0));
  Tensor future_return = zeros({});
  for (Index step = rewards.size(0) - 1; step >= 0; --step)
    returns[step] = future_return = select(rewards, 0, step) + 0.99 * future_return;
  const Tensor stacked = stack(returns);
  return rewards * (stacked - sum(stacked, 1, {.keepdim = true}) / sum(rewards, 1, {.keepdim = true}));
}

void train(Index updates) {
  const Stopwatch clock;
  const nn::Sequential policy = models::mlp({4, 32, 2}, {.activation = Activation::tanh});
  optim::Adam optimizer{{.lr = 0.02}};
  for (Index update = 0; update < updates; ++update) {
    const Episodes episodes = sample_episodes(policy, 64);
    const Tensor log_probs = Categorical{policy(flatten(episodes.states, 0, 1))}.log_prob(flatten(episodes.actions));
    const Tensor loss = -mean(log_probs * flatten(compute_advantages(episodes.rewards)));
    optimizer.step(policy.parameters(), backward(loss),
                   schedule::Linear{{.length = updates}}.factor({.step = update + 1}));
    if (update % 20 == 0) fmt::print(stderr, "update {:3}  return {:.1f}\n", update, episodes.compute_mean_return());
  }
  const double mean_return = sample_episodes(policy, 100).compute_mean_return();
  fmt::print("mean_return={:.1f} seconds={:.2f}\n", mean_return, clock.get_seconds());
}

}  // namespace

int main(int argc, char** argv) {
  Index updates = 150;
  std::uint64_t random_seed = 1;
  CLI::App app{"Learns to balance a pole on a cart, then evaluates on 100 new episodes of at most 500 steps."};
  app.option_defaults()->always_capture_default();
  app.add_option("--updates", updates, "Policy updates, each from 64 episodes");
  app.add_option("--seed", random_seed, "The random seed, for initialization and every episode");
  return run_example(app, argc, argv, [&] {
    seed(random_seed);
    train(updates);
  });
}

// Six experiments on optimizer behavior. The `optimizers` example plots them, and the tests check them.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <vector>

#include <luge/luge.hpp>

namespace claims {

using namespace luge;
using Values = std::vector<double>;

/// Some runs use an unstable learning rate on purpose. They end when a weight exceeds this, long before it overflows,
/// since an optimizer rejects a non-finite step.
inline bool has_diverged(const Tensor& weights) { return max(abs(detach(weights))).item() > 1e12; }

/// Two weights, at the start and after each step.
struct Trajectory {
  Values x, y;
};

inline Tensor make_point(double x, double y) { return tensor<double>({2}, {x, y}); }

/// Minimizes `loss(weights, step)` from `start`, for `steps` steps or until it diverges.
Trajectory minimize(Optimizer&& optimizer, const Tensor& start, Index steps, const auto& loss,
                    const LRSchedule& lr_schedule = schedule::Constant{}) {
  const Parameters parameters{{"w", variable(start)}};
  const Tensor& w = parameters[0].value;
  Trajectory trajectory;
  for (Index step = 1;; ++step) {
    trajectory.x.push_back(w.values<double>()[0]);
    trajectory.y.push_back(w.values<double>()[1]);
    if (step > steps || has_diverged(w)) return trajectory;
    optimizer.step(parameters, [&] { return loss(w, step); }, lr_schedule.factor({.step = step, .total_steps = steps}));
  }
}

/// Claims 1 and 4: least squares with two weights, on noisy targets. The minimum is at 0.
class Regression {
 public:
  static constexpr Index sample_count = 256;

  Regression() : inputs_(randn({sample_count, 2}, f64) * make_point(1, 1.4)), targets_(randn({sample_count}, f64)) {
    // Subtracting the least-squares fit moves the minimum to 0.
    const Trajectory fit = minimize(optim::LBFGS{{.change_tolerance = 0}}, make_point(0, 0), 1,
                                    [&](const Tensor& w, Index) { return loss(w); });
    targets_ -= matmul(inputs_, make_point(fit.x.back(), fit.y.back()));
  }

  Tensor loss(const Tensor& w) const { return mse_loss(matmul(inputs_, w), targets_); }

  Trajectory run(Index batch_size, Index steps, const LRSchedule& lr_schedule = schedule::Constant{}) const {
    const data::InMemory dataset{inputs_, targets_};
    const RandomStream shuffle_stream = next_random_stream();
    const Index steps_per_epoch = sample_count / batch_size;
    const auto batch_loss = [&](const Tensor& w, Index step) {
      const data::Loader epoch{dataset,
                               {.batch_size = batch_size, .random = shuffle_stream.fork((step - 1) / steps_per_epoch)}};
      const Batch batch = epoch[(step - 1) % steps_per_epoch];
      return mse_loss(matmul(batch.input, w), batch.target);
    };
    return minimize(optim::SGD{{.lr = 0.03}}, make_point(-3, 1.5), steps, batch_loss, lr_schedule);
  }

 private:
  Tensor inputs_, targets_;
};

/// Claim 2: a year of daily temperatures.
struct DailyTemperatures {
  Tensor days = arange(365, f64);
  Tensor season = 14 - 9 * cos(days * (2 * std::numbers::pi / 365));
  Tensor measured = season + 2.5 * randn({365}, f64);

  Values compute_moving_average(AverageOptions options) const {
    WeightedAverage<> average{options};
    Values values = measured.to_vector<double>();
    for (double& value : values) {
      average.add(value);
      value = average.value();
    }
    return values;
  }
};

/// Claim 3: a valley along x, with 25 times the curvature along y. SGD diverges at learning rates above 2 / 25.
inline Tensor valley_loss(const Tensor& w, Index /*step*/ = 0) { return sum(make_point(1, 25) * square(w)) / 2; }

/// Claim 5: a saddle at 0, with negative curvature along y.
inline Tensor saddle_loss(const Tensor& w, Index /*step*/ = 0) { return sum(make_point(1, -1) * square(w)) / 2; }

/// Claim 6: least squares on binary features, from frequent to rare. Each true weight is 1.
class SparseFeatures {
 public:
  static constexpr Index feature_count = 60, steps = 300, batch_size = 16;

  struct Run {
    double lr;
    Values rare_error{};    ///< The mean |weight - 1| of the rarest third, at each step.
    Values common_error{};  ///< The same for the most frequent third.
    Values step_size{};     ///< For each feature, the distance moved per unit of gradient.
  };

  /// From 0.5 down to 0.005.
  Tensor frequency = 0.5 * pow(0.01, linspace(0, 1, feature_count, f64));

  /// The run with the lowest total error on the rare features, over learning rates from 1/32 to 4.
  template <class OptimizerType>
  Run find_best_run() const {
    std::vector<Run> runs;
    for (int half_octaves = -10; half_octaves <= 4; ++half_octaves) {
      if (auto run = train_with(OptimizerType{{.lr = std::exp2(half_octaves / 2.0)}})) runs.push_back(std::move(*run));
    }
    return std::ranges::min(runs, {}, [](const Run& run) { return sum(tensor({steps}, run.rare_error)).item(); });
  }

 private:
  /// Returns nothing if the run diverges.
  std::optional<Run> train_with(Optimizer&& optimizer) const {
    const Tensor w = variable(zeros({feature_count}, f64));
    Tensor total_distance = zeros_like(w), total_gradient = zeros_like(w);
    Run result{optimizer.lr()};
    for (Index step = 0; step < steps; ++step) {
      const Tensor before = clone(detach(w)), error = abs(before - 1);
      result.common_error.push_back(mean(slice(error, 0, 0, feature_count / 3)).item());
      result.rare_error.push_back(mean(slice(error, 0, -feature_count / 3)).item());
      const Gradients gradients = backward(mse_loss(matmul(select(inputs_, 0, step), w), select(targets_, 0, step)));
      optimizer.step({{"w", w}}, gradients);
      if (has_diverged(w)) return std::nullopt;
      total_distance += abs(detach(w) - before);
      total_gradient += abs(gradients[w]);
    }
    result.step_size = (total_distance / total_gradient).to_vector<double>();
    return result;
  }

  Tensor inputs_ = cast(rand({steps, batch_size, feature_count}, f64) < frequency, f64);
  Tensor targets_ = sum(inputs_, 2) + 0.1 * randn({steps, batch_size}, f64);
};

}  // namespace claims

#include <algorithm>
#include <cmath>

#include <luge/data/loader.hpp>
#include <luge/optim/average.hpp>
#include <luge/train/range_test.hpp>
#include <luge/train/trainer.hpp>

#include "train/model_snapshot.hpp"
#include "train/state_dict.hpp"

namespace luge {
namespace {

constexpr double smoothing_beta = 0.8;
/// The first steps estimate the initial loss and its noise. The moving average needs about as many to converge.
constexpr std::ptrdiff_t initial_step_count = 5;

/// Restores a model and the RNG state at the end of the scope.
class StateRestorer {
 public:
  explicit StateRestorer(nn::Module& model) : model_(model), state_dict_(clone_state_dict(model.state_dict())) {}
  StateRestorer(const StateRestorer&) = delete;
  ~StateRestorer() { restore(); }

  void restore() const {
    model_.load_state_dict(state_dict_);
    set_random_state(random_);
  }

 private:
  nn::Module& model_;
  StateDict state_dict_;
  ModeRestorer modes_{model_};
  RandomState random_ = random_state();
};

std::optional<double> suggest_lr(const RangeTest& curve, const std::vector<double>& raw_losses) {
  if (std::ssize(curve.losses) <= initial_step_count) return std::nullopt;
  const auto lowest = std::min_element(curve.losses.begin() + initial_step_count, curve.losses.end());
  const auto [initial_min, initial_max] =
      std::minmax_element(raw_losses.begin(), raw_losses.begin() + initial_step_count);
  if (*lowest >= *initial_min - (*initial_max - *initial_min) / 2) return std::nullopt;
  return curve.rates[lowest - curve.losses.begin()] / 10;
}

}  // namespace

RangeTest range_test(nn::Layer& model, Owned<Loss> loss, Owned<Optimizer> optimizer, const Dataset& dataset,
                     const RangeTestOptions& options) {
  CheckSettings("range_test").positive("from", options.from).positive("to", options.to);
  require(options.from < options.to, "range_test: from must be below to, got {} and {}", options.from, options.to);
  require(options.steps >= 2 * initial_step_count, "range_test: steps must be at least {}, got {}",
          2 * initial_step_count, options.steps);
  const StateRestorer restorer(model);
  Trainer trainer{model, std::move(loss), std::move(optimizer)};
  RangeTest curve;
  std::vector<double> raw_losses;
  WeightedAverage<> average{{.beta = smoothing_beta}};

  // Returns whether to continue.
  const auto take_step = [&](const Batch& batch) {
    const double fraction = static_cast<double>(raw_losses.size()) / static_cast<double>(options.steps - 1);
    trainer.optimizer().set_lr(std::exp(std::lerp(std::log(options.from), std::log(options.to), fraction)));
    try {
      raw_losses.push_back(trainer.step(batch));
    } catch (const NonFinite&) {
      // The learning rate is the cause only if the initial weights have a finite loss on this batch.
      restorer.restore();
      if (raw_losses.empty() || !std::isfinite(trainer.evaluate(data::InMemory{batch}))) throw;
      return false;
    }
    average.add(raw_losses.back());
    curve.rates.push_back(trainer.optimizer().lr());
    curve.losses.push_back(average.value());
    if (std::ssize(raw_losses) <= initial_step_count) return true;
    const double initial_loss = *std::max_element(raw_losses.begin(), raw_losses.begin() + initial_step_count);
    return std::ssize(raw_losses) < options.steps && average.value() <= initial_loss + std::abs(initial_loss);
  };
  for (;;) {
    for (const Batch& batch :
         data::Loader{dataset, {.batch_size = options.batch_size, .random = next_random_stream()}}) {
      if (take_step(batch)) continue;
      curve.suggested = suggest_lr(curve, raw_losses);
      return curve;
    }
  }
}

io::Plot RangeTest::plot() const {
  io::PlotOptions options{.title = "Range test", .x = {.label = "learning rate", .log = true}, .y = {.label = "loss"}};
  if (!suggested) return io::Plot{options}.line(rates, losses);
  const double lowest = std::ranges::min(losses), y_max = losses[0] + 0.3 * (losses[0] - lowest);
  if (y_max > lowest) options.y.max = y_max;  // the last loss may be huge
  return io::Plot{options}
      .line(rates, losses)
      .line({*suggested, *suggested}, {lowest, y_max},
            {.label = fmt::format("suggested: {:.2g}", *suggested), .dashed = true});
}

}  // namespace luge

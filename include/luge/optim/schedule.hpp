#pragma once

#include <functional>
#include <map>
#include <optional>

#include <luge/core/owned.hpp>
#include <luge/core/shape.hpp>

namespace luge {

/// The step and epoch counters of a run.
struct Progress {
  Index step = 1;   ///< The next step, starting at 1.
  Index epoch = 0;  ///< Completed epochs: 0 during the first.
  /// The run's length, which is known only inside `Trainer::fit` and `run_epochs`.
  std::optional<Index> total_steps{};
  std::optional<Index> total_epochs{};
};

/// A factor that multiplies the optimizer's learning rate. A schedule is stateless, so a resumed run cannot be off by
/// one.
class LRSchedule {
 public:
  virtual ~LRSchedule() = default;
  virtual double factor(const Progress& progress) const = 0;
};

namespace schedule {

/// The unit of a schedule's length.
enum class Unit : bool { epoch, step };

struct Constant final : LRSchedule {
  double factor(const Progress& /*progress*/) const override { return 1; }
};

/// The schedule for a `Formula`: a struct of options that has `check()` and `factor(Progress)`.
template <class Formula>
class Of final : public LRSchedule {
 public:
  explicit Of(Formula formula = {}) : formula_(std::move(formula)) { formula_.check(); }
  double factor(const Progress& progress) const override { return formula_.factor(progress); }

 private:
  Formula formula_;
};

/// 1 / (1 + decay_rate * floor(epoch / interval))
struct InverseTimeFormula {
  double decay_rate = 1;
  Index interval = 1;

  void check() const;
  double factor(const Progress& progress) const;
};

/// gamma^epoch
struct ExponentialFormula {
  double gamma = 0.95;

  void check() const;
  double factor(const Progress& progress) const;
};

/// k / sqrt(epoch + 1), or k / sqrt(step)
struct InverseSqrtFormula {
  double k = 1;
  Unit by = Unit::epoch;

  void check() const;
  double factor(const Progress& progress) const;
};

/// gamma^floor(epoch / every)
struct StepFormula {
  Index every = 10;
  double gamma = 0.5;

  void check() const;
  double factor(const Progress& progress) const;
};

/// Linear interpolation from `from` to `to` over `length`, then constant.
struct LinearFormula {
  double from = 1;
  double to = 0;
  std::optional<Index> length{};  ///< Defaults to the run's length.
  Unit by = Unit::step;

  void check() const;
  double factor(const Progress& progress) const;
};

/// Cosine annealing from 1 to `to` over `length`, then constant.
struct CosineFormula {
  double to = 0;
  std::optional<Index> length{};  ///< Defaults to the run's length.
  Unit by = Unit::step;

  void check() const;
  double factor(const Progress& progress) const;
};

/// Cosine annealing with warm restarts.
struct CosineRestartsFormula {
  Index period = 10;
  Index growth = 1;  ///< Multiplies the period at each restart.
  double to = 0;
  Unit by = Unit::epoch;

  void check() const;
  double factor(const Progress& progress) const;
};

/// Cosine interpolation from `from` up to 1, then down to `to` at the last step.
struct OneCycleFormula {
  double rise = 0.3;  ///< The fraction of the steps in the increasing phase.
  double from = 1 / 25.0;
  double to = 1 / 25e4;
  std::optional<Index> length{};  ///< In steps. Defaults to the run's length.

  void check() const;
  double factor(const Progress& progress) const;
};

using InverseTime = Of<InverseTimeFormula>;
using Exponential = Of<ExponentialFormula>;
using InverseSqrt = Of<InverseSqrtFormula>;
using Step = Of<StepFormula>;
using Linear = Of<LinearFormula>;
using Cosine = Of<CosineFormula>;
using CosineRestarts = Of<CosineRestartsFormula>;
using OneCycle = Of<OneCycleFormula>;

class Manual final : public LRSchedule {
 public:
  using Table = std::map<Index, double>;

  /// Each factor applies from its epoch on. Before the first epoch in `table`, it is 1: `Manual{{10, 0.1}, {20,
  /// 0.01}}`.
  Manual(std::initializer_list<Table::value_type> table) : Manual(Table(table)) {}
  explicit Manual(Table table);
  explicit Manual(std::function<double(const Progress&)> function);

  double factor(const Progress& progress) const override { return function_(progress); }

 private:
  std::function<double(const Progress&)> function_;
};

struct WarmupOptions {
  std::optional<Index> steps{};  ///< Defaults to 5% of the run's steps.
  std::optional<double> from{};  ///< Defaults to 1 / (steps + 1), so that the first factor is not 0.
};

/// Increases linearly to the initial factor of `inner`: `Warmup{Cosine{}, {.steps = 500}}`.
/// `inner` counts steps from the end of the warm-up, and epochs from the start of the run.
class Warmup final : public LRSchedule {
 public:
  explicit Warmup(Owned<LRSchedule> inner = Constant{}, WarmupOptions options = {});

  double factor(const Progress& progress) const override;

 private:
  Owned<LRSchedule> inner_;
  WarmupOptions options_;
};

/// `first` for `length` epochs or steps, then `second`: `Join{Constant{}, 8, Linear{}}`.
/// Each treats its own segment as the whole run. For more segments, nest a Join in `second`.
class Join final : public LRSchedule {
 public:
  Join(Owned<LRSchedule> first, Index length, Owned<LRSchedule> second, Unit by = Unit::epoch);

  double factor(const Progress& progress) const override;

 private:
  Owned<LRSchedule> first_;
  Index length_;
  Owned<LRSchedule> second_;
  Unit unit_;
};

}  // namespace schedule
}  // namespace luge

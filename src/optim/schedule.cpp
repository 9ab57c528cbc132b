#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include <luge/core/settings.hpp>
#include <luge/optim/schedule.hpp>

namespace luge::schedule {
namespace {

constexpr const char* unknown_length_message =
    "the run's length is known only inside Trainer::fit, and inside run_epochs with steps_per_epoch";

Index count_elapsed(const Progress& progress, Unit by) { return by == Unit::step ? progress.step - 1 : progress.epoch; }

Index resolve_length(const char* schedule_name, std::optional<Index> length, double final_factor,
                     const Progress& progress, Unit by) {
  if (length && by == Unit::step && final_factor < 1e-3 && progress.total_steps && progress.total_epochs) {
    require(*length > *progress.total_epochs || *length >= *progress.total_steps / 2,
            "{}: .length = {} counts steps, so the learning rate would be nearly 0 for most of this run's {} steps. "
            "Omit .length, or specify it in steps",
            schedule_name, *length, *progress.total_steps);
  }
  if (!length) length = by == Unit::step ? progress.total_steps : progress.total_epochs;
  require(length.has_value(), "{}: {}; elsewhere, set .length", schedule_name, unknown_length_message);
  return *length;
}

/// Returns `elapsed / duration`, clamped to [0, 1].
double compute_fraction(double elapsed, double duration) {
  return elapsed < duration ? std::max(elapsed, 0.0) / duration : 1;
}

double interpolate_cosine(double from, double to, double fraction) {
  return std::lerp(to, from, (1 + std::cos(std::numbers::pi * fraction)) / 2);
}

}  // namespace

void InverseTimeFormula::check() const {
  CheckSettings("InverseTime").non_negative("decay_rate", decay_rate).positive("interval", interval);
}

double InverseTimeFormula::factor(const Progress& progress) const {
  const Index intervals = progress.epoch / interval;
  return 1 / (1 + decay_rate * static_cast<double>(intervals));
}

void ExponentialFormula::check() const {
  CheckSettings("Exponential").positive("gamma", gamma).fraction("gamma", gamma);
}

double ExponentialFormula::factor(const Progress& progress) const { return std::pow(gamma, progress.epoch); }

void InverseSqrtFormula::check() const { CheckSettings("InverseSqrt").positive("k", k); }

double InverseSqrtFormula::factor(const Progress& progress) const {
  return k / std::sqrt(by == Unit::epoch ? progress.epoch + 1 : progress.step);
}

void StepFormula::check() const {
  CheckSettings("Step").positive("every", every).positive("gamma", gamma).fraction("gamma", gamma);
}

double StepFormula::factor(const Progress& progress) const { return std::pow(gamma, progress.epoch / every); }

void LinearFormula::check() const {
  CheckSettings("Linear").non_negative("from", from).non_negative("to", to).positive("length", length.value_or(1));
}

double LinearFormula::factor(const Progress& progress) const {
  return std::lerp(from, to,
                   compute_fraction(count_elapsed(progress, by), resolve_length("Linear", length, to, progress, by)));
}

void CosineFormula::check() const { CheckSettings("Cosine").fraction("to", to).positive("length", length.value_or(1)); }

double CosineFormula::factor(const Progress& progress) const {
  return interpolate_cosine(
      1, to, compute_fraction(count_elapsed(progress, by), resolve_length("Cosine", length, to, progress, by)));
}

void CosineRestartsFormula::check() const {
  CheckSettings("CosineRestarts").positive("period", period).positive("growth", growth).fraction("to", to);
}

// Loshchilov and Hutter, 2017.
double CosineRestartsFormula::factor(const Progress& progress) const {
  double elapsed = growth == 1 ? count_elapsed(progress, by) % period : count_elapsed(progress, by);
  double duration = period;
  while (elapsed >= duration) elapsed -= std::exchange(duration, duration * growth);
  return interpolate_cosine(1, to, elapsed / duration);
}

void OneCycleFormula::check() const {
  CheckSettings("OneCycle")
      .below_one("rise", rise)
      .fraction("from", from)
      .fraction("to", to)
      .positive("length", length.value_or(1));
}

// Smith and Topin, 2017, in PyTorch's two-phase form.
double OneCycleFormula::factor(const Progress& progress) const {
  const double steps = resolve_length("OneCycle", length, to, progress, Unit::step);
  const double peak_step = std::max(rise * steps, 1.0), step = progress.step;
  return step <= peak_step ? interpolate_cosine(from, 1, compute_fraction(step - 1, peak_step - 1))
                           : interpolate_cosine(1, to, compute_fraction(step - peak_step, steps - peak_step));
}

Manual::Manual(Table table) {
  for (const auto& [epoch, value] : table)
    CheckSettings("Manual").non_negative("each epoch", epoch).non_negative("each factor", value);
  function_ = [table = std::move(table)](const Progress& progress) {
    const auto next = table.upper_bound(progress.epoch);
    return next == table.begin() ? 1 : std::prev(next)->second;
  };
}

Manual::Manual(std::function<double(const Progress&)> function) : function_(std::move(function)) {
  require(function_ != nullptr, "Manual: the function is empty");
}

Warmup::Warmup(Owned<LRSchedule> inner, WarmupOptions options) : inner_(std::move(inner)), options_(options) {
  CheckSettings("Warmup").non_negative("steps", options.steps.value_or(0)).fraction("from", options.from.value_or(0));
}

double Warmup::factor(const Progress& progress) const {
  require(options_.steps || progress.total_steps, "Warmup: {}; elsewhere, set .steps", unknown_length_message);
  const Index steps = options_.steps ? *options_.steps : *progress.total_steps / 20;
  Progress inner_progress = progress;
  inner_progress.step = std::max<Index>(progress.step - steps, 1);
  if (progress.total_steps) inner_progress.total_steps = std::max<Index>(*progress.total_steps - steps, 1);
  const double from = options_.from.value_or(1 / (static_cast<double>(steps) + 1));
  return std::lerp(from, 1, compute_fraction(progress.step - 1, steps)) * inner_->factor(inner_progress);
}

Join::Join(Owned<LRSchedule> first, Index length, Owned<LRSchedule> second, Unit by)
    : first_(std::move(first)), length_(length), second_(std::move(second)), unit_(by) {
  CheckSettings("Join").positive("length", length);
}

double Join::factor(const Progress& progress) const {
  // The length of the first segment in both units. Outside `fit`, only the one in `unit_` is known.
  std::optional<Index> steps, epochs;
  (unit_ == Unit::step ? steps : epochs) = length_;
  if (progress.total_steps && progress.total_epochs) {
    const double steps_per_epoch =
        static_cast<double>(*progress.total_steps) / static_cast<double>(*progress.total_epochs);
    if (!steps) steps = std::llround(std::min(length_ * steps_per_epoch, 0x1p62));
    if (!epochs) epochs = static_cast<Index>(std::min(length_ / steps_per_epoch, 0x1p62));
  }
  if (count_elapsed(progress, unit_) < length_) return first_->factor({progress.step, progress.epoch, steps, epochs});
  const auto subtract_length = [](std::optional<Index> total, std::optional<Index> used) {
    return total ? std::optional(std::max<Index>(*total - used.value_or(0), 1)) : std::nullopt;
  };
  return second_->factor({.step = std::max<Index>(progress.step - steps.value_or(0), 1),
                          .epoch = std::max<Index>(progress.epoch - epochs.value_or(0), 0),
                          .total_steps = subtract_length(progress.total_steps, steps),
                          .total_epochs = subtract_length(progress.total_epochs, epochs)});
}

}  // namespace luge::schedule

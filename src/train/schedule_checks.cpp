#include "train/schedule_checks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace luge {
namespace {

// True for every number below 2^precision_bits, and for 2^(precision_bits - 1) numbers in each octave above.
bool is_sampled(Index number, int precision_bits) {
  const auto bits = static_cast<std::uint64_t>(number);
  return bits == 0 || bits >> std::countr_zero(bits) < 1U << precision_bits;
}

// NaN where the schedule is undefined.
double compute_factor(const LRSchedule& schedule, const Progress& progress) try {
  return schedule.factor(progress);
} catch (const std::exception&) {
  return NAN;
}

bool is_same_factor(double a, double b) { return std::abs(a - b) <= 1e-9 * std::abs(a) + 1e-15; }

// The mean factor from `first` to the end of the run.
double compute_mean_factor(const LRSchedule& schedule, const Progress& first) {
  constexpr Index sample_count = 32;
  double total = 0;
  for (Index i = 0; i < sample_count; ++i) {
    const auto interpolate = [&](Index begin, Index end) {
      return begin + (end - begin) * (2 * i + 1) / (2 * sample_count);
    };
    Progress progress = first;
    progress.step = interpolate(first.step, first.total_steps.value_or(first.step) + 1);
    progress.epoch = interpolate(first.epoch, *first.total_epochs);
    total += compute_factor(schedule, progress);
  }
  return total / sample_count;
}

}  // namespace

void ScheduleSamples::add(const Progress& progress, double factor) {
  const auto is_last_retained = [&] {
    const Progress& last = samples.back().progress;
    return is_sampled(last.step, 4) || (last.epoch != progress.epoch && is_sampled(last.epoch, 7));
  };
  samples.reserve(512);  // enough for any run, so that a warm step allocates nothing
  if (samples.empty() || is_last_retained()) samples.emplace_back();
  samples.back() = {progress, factor};
}

std::string ScheduleSamples::list_differences(const LRSchedule& schedule) const {
  for (const auto& [progress, factor] : samples) {
    if (const double current = compute_factor(schedule, progress); !is_same_factor(factor, current)) {
      return fmt::format("\n  the schedule's factor at step {}: {:.10g} in the checkpoint, {:.10g} here", progress.step,
                         factor, current);
    }
  }
  return "";
}

void require_no_epoch_dependence(const LRSchedule& schedule, const Progress& progress) {
  const double factor = schedule.factor(progress);
  for (Index offset = 1; offset <= 1 << 20; offset += (offset + 3) / 4) {
    require(
        is_same_factor(factor, compute_factor(schedule, {.step = progress.step, .epoch = progress.epoch + offset})),
        "step: the schedule counts epochs, and a loop of step() has none, so the schedule would be ignored. Put the "
        "loop in Trainer::run_epochs, or use a schedule that counts steps");
  }
}

bool ScheduleSamples::check_extension(const LRSchedule& schedule, const Progress& next, Index extension_count) const {
  if (samples.empty()) return false;
  const ScheduleSample& last = samples.back();
  if (last.factor >= std::ranges::max(samples, {}, &ScheduleSample::factor).factor) return false;
  if (!last.progress.total_epochs || *last.progress.total_epochs >= *next.total_epochs) return false;
  const auto make_progress = [&](Index step, Index epoch) {
    return Progress{step, epoch, next.total_steps, next.total_epochs};
  };
  if (is_same_factor(last.factor, compute_factor(schedule, make_progress(last.progress.step, last.progress.epoch))))
    return false;
  // One extension trains on the tail of the longer schedule. Repeated ones train on nothing but tails.
  const double fraction = compute_mean_factor(schedule, next) / compute_mean_factor(schedule, make_progress(1, 0));
  require(
      !(fraction < (extension_count == 0 ? 0.05 : 0.5)),
      "fit: the schedule takes its length from .epochs, which has grown from {} to {}, so the remaining epochs would "
      "have only {:.2g} of its mean learning rate. Set the schedule's .length to that of the whole run, or "
      "continue with a new Trainer",
      *last.progress.total_epochs, *next.total_epochs, fraction);
  return true;
}

}  // namespace luge

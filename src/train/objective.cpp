#include <algorithm>
#include <set>

#include <luge/ops/arithmetic.hpp>
#include <luge/train/objective.hpp>

#include "autograd/no_tape.hpp"
#include "autograd/read_probe.hpp"
#include "autograd/result_sizes.hpp"
#include "autograd/tensor_internal.hpp"
#include "ops/loss_normalizer.hpp"
#include "ops/probability_scope.hpp"
#include "train/sample_weights.hpp"
#include "train/zero_weights.hpp"

namespace luge {
namespace {

// Reduces per-sample losses to their weighted mean, in which a sample of weight 2 counts as two.
void reduce_to_mean(Outcome& outcome, const Batch& batch, const Loss* loss = nullptr) {
  const Tensor losses = outcome.loss;
  require(losses.size(0) == batch.size(), "the loss must be a scalar or have a row for each of the {} samples, got {}",
          batch.size(), losses.shape());
  if (!batch.weight.defined()) {
    outcome.loss = mean(losses);
    outcome.weight = batch.size();
    return;
  }
  const Tensor aligned = align_weights("the loss", batch.weight, losses.shape());
  const Tensor weights = broadcast_to(aligned, losses.shape());
  const Tensor divisors = loss != nullptr ? loss->divisors(batch.target) : Tensor{};
  const double divisor = sum(divisors.defined() ? weights * divisors : weights).item();
  const Tensor factors = cast(divisor > 0 ? weights / divisor : weights * 0, losses.dtype());
  outcome.loss = sum((min(factors).item() > 0 ? losses : where(factors > 0, losses, 0)) * factors);
  // Per-target weights count by their total, so that it does not matter how far a batch is padded.
  const bool scales_samples = loss != nullptr && aligned.numel() == batch.size() && batch.weight.rank() == 1;
  outcome.weight = divisors.defined() ? divisor
                   : scales_samples   ? mean(aligned).item() * loss->batch_weight(batch.target)
                                      : sum(aligned).item();
}

// The denominator of a scalar loss whose Outcome has no `weight`.
double infer_loss_weight(const Tensor& loss, const Batch& batch, const LossNormalizerScope& normalizer, bool is_part) {
  for (const auto& [value, divisor] : normalizer.entries) {
    if (internal::get_bytes(value) == internal::get_bytes(loss)) return divisor.item();
  }
  require(
      !is_part || std::ranges::none_of(normalizer.entries, &Tensor::requires_grad, &LossNormalizerScope::Entry::value),
      "the loss is built on a mean with class weights or ignored labels, so the parts of a step that is "
      "accumulated or distributed cannot be weighted by their sample counts. Return Outcome{{.loss, .weight}} from a "
      "function of the Batch; CrossEntropy::batch_weight returns that mean's denominator");
  if (!batch.weight.defined()) return static_cast<double>(batch.size());
  return sum(align_weights("the loss", batch.weight, batch.weight.shape())).item();
}

// Whether the shapes are [n, 1] and [n], in either order, or the same with further axes.
bool differs_by_unit_axis(const Shape& a, const Shape& b) {
  const auto [shorter, longer] = std::ranges::minmax(a, b, {}, &Shape::rank);
  return shorter.numel() > 1 && longer.rank() == shorter.rank() + 1 && longer == shorter.inserted(shorter.rank(), 1);
}

[[noreturn]] void throw_broadcast_error(const Shape& output, const Shape& target) {
  fail(
      "the loss function broadcasts outputs {} against targets {}, which compares each output with every target. Give "
      "them the same shape with reshape(target, output.shape()), or use a loss such as mse_loss. If all pairs are "
      "intended, give both operands the same number of axes, and return the mean",
      output, target);
}

// Searches the tape for arithmetic between a result of the model and `target` whose shapes differ by a unit axis.
// If `output` is defined, the search ends there, and any constant of the target's shape is taken to derive from it.
void reject_broadcast_target(const Tensor& loss, const Tensor& output, const Tensor& target) {
  static constexpr std::array<std::string_view, 6> op_names{"add", "sub", "mul", "div", "minimum", "maximum"};
  const auto is_target = [&](const Tensor& x) {
    return !x.requires_grad() && x.shape() == target.shape() &&
           (detail::TensorAccess::bytes(x) == internal::get_bytes(target) ||
            (output.defined() && differs_by_unit_axis(output.shape(), target.shape())));
  };
  std::set<const detail::Node*> visited{nullptr, internal::get_node(output)};
  for (std::vector<const detail::Node*> pending{internal::get_node(loss)}; !pending.empty();) {
    const detail::Node* node = pending.back();
    pending.pop_back();
    if (!visited.insert(node).second || node->is_leaf) continue;
    const auto& op = static_cast<const detail::OpNode&>(*node);
    for (const detail::SavedTensor& input : op.inputs) pending.push_back(internal::get_node(input.value));
    if (op.inputs.size() != 2 || !std::ranges::contains(op_names, op.name)) continue;
    for (const int side : {0, 1}) {
      const Tensor& other = op.inputs[1 - side].value;
      if (is_target(op.inputs[side].value) && (!other.is_variable() || other.is(output)) &&
          differs_by_unit_axis(other.shape(), target.shape()))
        throw_broadcast_error(other.shape(), target.shape());
    }
  }
}

void require_log_probabilities(const Loss& loss, const Tensor& output) {
  if (dynamic_cast<const loss::NLL*>(&loss) == nullptr && dynamic_cast<const loss::KL*>(&loss) == nullptr) return;
  const double largest = max(detach(output)).item();
  require(!(largest > 1e-3),
          "{} takes log-probabilities, which are never positive, but an output is {:.3g}. End the model in LogSoftmax",
          short_name(typeid(loss)), largest);
}

}  // namespace

std::string Objective::describe() const {
  if (!loss_) return batch_function_ ? "a function of the Batch" : "a function of (output, target)";
  const Loss& loss = **loss_;
  const std::string name = short_name(typeid(loss)), settings = loss.settings();
  return settings.empty() ? name : fmt::format("{}({})", name, settings);
}

Outcome Objective::evaluate(const nn::Layer* model, const Batch& batch, bool is_part) const {
  require(batch_function_ || batch.target.defined(), "the data set has no targets");
  const LossNormalizerScope normalizer;
  const ProbabilityScope probabilities;  // the losses that take logits consult it
  const ZeroWeightMask mask(batch.weight);
  Outcome outcome;
  Tensor output, target;  // as the loss receives them
  if (batch_function_) {
    std::optional<Batch> cleaned = batch.weight.defined() ? std::optional(mask.clean_batch(batch)) : std::nullopt;
    target = cleaned ? cleaned->target : batch.target;
    const auto probe = cleaned ? std::optional(ReadProbe(cleaned->weight)) : std::nullopt;
    outcome = batch_function_(cleaned ? *cleaned : batch);
    require(
        !probe || probe->was_read() || outcome.loss.rank() > 0 || min(batch.weight).item() == max(batch.weight).item(),
        "the samples have weights, and the loss function returns a scalar without reading Batch::weight. Apply "
        "the weights, or return a loss for each sample");
  } else if (batch.weight.defined()) {
    outcome.output = (*model)(mask.clean_input(batch.input));
    output = mask.clean_gradient(outcome.output);
    target = mask.clean_target(batch.target);
  } else {
    outcome.output = output = (*model)(batch.input);
    target = batch.target;
  }

  if (loss_) {
    const Loss& loss = **loss_;
    outcome.loss = loss.compute(output, target, batch.weight.defined() ? Reduction::none : Reduction::mean);
    if (!is_checked_) require_log_probabilities(loss, output);
    is_checked_ = true;
    if (batch.weight.defined()) {
      reduce_to_mean(outcome, {batch.input, target, batch.weight}, &loss);
    } else {
      outcome.weight = loss.batch_weight(target);
      if (is_part && *outcome.weight == 0 && sum(loss.compute(detach(output), target, Reduction::none)).item() > 0)
        fail(
            "{}: a part of an accumulated or distributed step has only labels of class weight 0, so its label "
            "smoothing term cannot be weighted. Give those classes a small positive weight",
            describe());
    }
    return outcome;
  }

  if (output_function_) outcome.loss = output_function_(output, target);
  require(outcome.loss.defined(), "the loss function returned an undefined tensor");
  if (!is_checked_ && is_recording() && batch.size() > 1) {
    if (target.defined()) reject_broadcast_target(outcome.loss, output, target);
    is_checked_ = true;
  }
  if (outcome.loss.rank() > 0) {
    require(!outcome.weight, "Outcome::weight requires a scalar loss, got shape {}", outcome.loss.shape());
    if (output_function_ && target.numel() == batch.size() && differs_by_unit_axis(output.shape(), target.shape()) &&
        outcome.loss.shape() == Shape{batch.size(), batch.size()})
      throw_broadcast_error(output.shape(), target.shape());
    reduce_to_mean(outcome, batch);
    return outcome;
  }
  require(batch_function_ || !batch.weight.defined(),
          "the samples have weights, so the loss function must return a loss for each sample, not their mean");
  if (!outcome.weight) outcome.weight = infer_loss_weight(outcome.loss, batch, normalizer, is_part);
  CheckSettings("Outcome").non_negative("weight", *outcome.weight);
  return outcome;
}

Outcome Objective::evaluate_for_inference(const nn::Layer* model, const Batch& batch) {
  Outcome outcome;
  if (batch_function_) {
    const RandomState random = random_state();
    if (!calls_grad_ && detail::try_without_tape([&] { outcome = evaluate(model, batch); })) return outcome;
    calls_grad_ = true;
    set_random_state(random);  // a resumed run has yet to detect `grad`, and must use the same RNG state
    return evaluate(model, batch);
  }
  {
    const nn::Inference inference;
    outcome = evaluate(model, batch);
  }
  // A Trainer that only evaluates has no other tape on which to find a broadcast.
  if (!is_checked_ && is_recording() && is_floating(outcome.output.dtype()) && !batch.weight.defined() &&
      differs_by_unit_axis(outcome.output.shape(), batch.target.shape())) {
    const ResultSizeScope sizes;  // keeps this one-time check out of the choice of a batch size
    const Tensor output = variable(outcome.output);
    const RandomState random = random_state();
    reject_broadcast_target(output_function_(output, batch.target), output, batch.target);
    set_random_state(random);
    is_checked_ = true;
  }
  return outcome;
}

}  // namespace luge

#include <algorithm>
#include <cmath>

#include <luge/autograd/record.hpp>
#include <luge/core/settings.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/activation.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/loss.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/tensor_internal.hpp"
#include "kernels/math.hpp"
#include "kernels/reduce.hpp"
#include "ops/index_checks.hpp"
#include "ops/loss_normalizer.hpp"
#include "ops/masked.hpp"
#include "ops/probability_scope.hpp"

namespace luge {
namespace {

Tensor apply_reduction(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::none ? losses : reduction == Reduction::sum ? sum(losses) : mean(losses);
}

void require_samples(const char* op, const Tensor& prediction) {
  require(prediction.numel() > 0, "{}: the prediction of shape {} has no samples", op, prediction.shape());
  dispatch_floating(prediction.dtype(), op, [](auto) {});
}

// Returns `target` with the shape and dtype of `prediction`.
Tensor align_target(const char* op, const Tensor& prediction, const Tensor& target) {
  require_samples(op, prediction);
  const auto has_extra_axis = [](const Shape& longer, const Shape& shorter) {
    return longer.rank() == shorter.rank() + 1 && longer == shorter.inserted(shorter.rank(), 1);
  };
  require(prediction.shape() == target.shape() || has_extra_axis(prediction.shape(), target.shape()) ||
              has_extra_axis(target.shape(), prediction.shape()),
          "{}: prediction {} and target {} differ in shape", op, prediction.shape(), target.shape());
  require(target.dtype() == prediction.dtype() || !is_floating(target.dtype()),
          "{}: the prediction is {} but the target is {}; cast one of them", op, prediction.dtype(), target.dtype());
  return cast(reshape(target, prediction.shape()), prediction.dtype());
}

void require_probabilities(const char* op, const Tensor& target) {
  if (is_tracing()) return;
  const auto is_in_range = [&]<class T>(T) {
    return kernels::Reduce<T>::all_within(target.data<T>(), target.numel(), 0, 1);
  };
  if (dispatch_floating(target.dtype(), op, is_in_range)) return;
  for (const double value : {min(detach(target)).item(), max(detach(target)).item()}) {
    require(value >= 0 && value <= 1, "{}: target {} is out of range [0, 1]", op, value);
  }
}

// Reduces the element-wise `loss(a, b)`, without recording on the tape. Each chunk is summed while it is in the cache.
Tensor map_reduce(const char* op, auto loss, const Tensor& prediction, const Tensor& target, Reduction reduction) {
  if (reduction == Reduction::none) return internal::map_floating(op, loss, prediction, target);
  static constexpr Index chunk_size = 2048;
  const Tensor ordered_target = internal::ensure_layout(target, prediction.order());
  const Index size = prediction.numel(), chunk_count = ceil_div(size, chunk_size);
  Tensor result = Tensor::empty({}, prediction.dtype());
  dispatch_floating(prediction.dtype(), op, [&]<class T>(T) {
    const Scratch<T> sums(chunk_count);
    parallel_for(chunk_count, grain_for(chunk_size), [&](Index begin, Index end) {
      alignas(64) T terms[chunk_size];
      for (Index index = begin; index < end; ++index) {
        const Index count = std::min(chunk_size, size - index * chunk_size);
        vectorized([=, &terms, a = prediction.data<T>() + index * chunk_size,
                    b = ordered_target.data<T>() + index * chunk_size] {
#pragma omp simd
          for (Index i = 0; i < count; ++i) terms[i] = loss(a[i], b[i]);
        });
        kernels::Reduce<T>::sum(terms, {1, count, 1}, &sums[index]);
      }
    });
    T total = sums[0];
    if (chunk_count > 1) kernels::Reduce<T>::sum(sums.data(), {1, chunk_count, 1}, &total);
    *result.mutable_data<T>() =
        reduction == Reduction::mean ? static_cast<T>(total / static_cast<double>(size)) : total;
  });
  if (reduction == Reduction::mean && std::isinf(result.item())) {  // the overflow may be limited to the sum
    return mean(internal::map_floating(op, loss, prediction, target));
  }
  return result;
}

// `backward_function(p, gradient)` receives the gradient of the unreduced losses, which may be a scalar.
Tensor record_losses(const char* op, Tensor result, const Tensor& prediction, const Tensor& target, Reduction reduction,
                     auto backward_function) {
  return record({op, Keep::inputs}, std::move(result), {prediction, target}, [=](Pullback& p) {
    backward_function(p, reduction == Reduction::mean ? p.grad() / p.shape(0).numel() : p.grad());
  });
}

// For a loss that depends only on prediction - target, the target's gradient is the negative of the prediction's.
void set_difference_gradients(Pullback& p, const Tensor& gradient) {
  if (p.needs(1)) p.give(1, -gradient);
  p.give(0, gradient);
}

// The fast path: the mean over a matrix of logits, with validated integer labels and no other options.
Tensor compute_mean_cross_entropy(const Tensor& logits, const Tensor& labels) {
  const Index sample_count = logits.shape()[0];
  const Index class_count = logits.shape()[1];
  Tensor log_probabilities = internal::ensure_layout(log_softmax(detach(logits)));
  Tensor result = Tensor::empty({}, logits.dtype());
  dispatch_floating(logits.dtype(), "cross_entropy", [&]<class T>(T) {
    const T* row = log_probabilities.data<T>();
    double total = 0;
    for (const Index label : labels.values<Index>()) total -= std::exchange(row, row + class_count)[label];
    *result.mutable_data<T>() = static_cast<T>(total / static_cast<double>(sample_count));
  });
  return record({"cross_entropy", Keep::inputs}, std::move(result), {logits, labels},
                [=, saved = std::move(log_probabilities)](Pullback& p) {
                  if (is_recording())
                    return p.give(0, (softmax(p.input(0)) - one_hot(p.input(1), class_count, saved.dtype())) *
                                         (p.grad() / sample_count));
                  Tensor gradient = exp(saved);
                  dispatch_floating(saved.dtype(), "cross_entropy", [&]<class T>(T) {
                    const auto scale = static_cast<T>(p.grad().item() / static_cast<double>(sample_count));
                    parallel_for(sample_count, grain_for(class_count),
                                 [=, values = gradient.mutable_data<T>(), label = p.input(1).data<Index>()](Index begin,
                                                                                                            Index end) {
                                   vectorized([=] {
                                     for (Index sample = begin; sample < end; ++sample)
                                       values[sample * class_count + label[sample]] -= 1;
#pragma omp simd
                                     for (Index i = begin * class_count; i < end * class_count; ++i) values[i] *= scale;
                                   });
                                 });
                  });
                  p.give(0, std::move(gradient));
                });
}

// `scores` are log-probabilities, times their class weights, with the classes last.
Tensor apply_label_smoothing(const Tensor& losses, const Tensor& scores, double smoothing) {
  return smoothing == 0 ? losses : (1 - smoothing) * losses - smoothing * mean(scores, -1);
}

}  // namespace

Tensor mse_loss(const Tensor& prediction, const Tensor& target, LossOptions options) {
  const Tensor aligned_target = align_target("mse_loss", prediction, target);
  if (options.reduction != Reduction::mean || is_tracing())
    return apply_reduction(square(prediction - aligned_target), options.reduction);

  Tensor result = map_reduce(
      "mse_loss", [](auto a, auto b) { return (a - b) * (a - b); }, prediction, aligned_target, Reduction::mean);
  const auto count = static_cast<double>(prediction.numel());
  return record({"mse_loss", Keep::inputs}, std::move(result), {prediction, aligned_target}, [count](Pullback& p) {
    const auto derivative = [scale = 2 * p.grad().item() / count]<class T>(T a, T b) {
      return (a - b) * static_cast<T>(scale);
    };
    set_difference_gradients(p, is_recording()
                                    ? (p.input(0) - p.input(1)) * (p.grad() * (2 / count))
                                    : internal::map_floating("mse_loss", derivative, p.input(0), p.input(1)));
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, LossOptions options) {
  static constexpr const char* op = "binary_cross_entropy";
  ProbabilityScope::reject_probabilities(op, logits);
  const Tensor aligned_target = align_target(op, logits, target);
  require_probabilities(op, aligned_target);
  if (is_tracing())
    return apply_reduction((1 - aligned_target) * softplus(logits) + aligned_target * softplus(-logits),
                           options.reduction);
  const Tensor losses = internal::map_array(
      op, logits, []<class T>(T) { return kernels::get_math_kernels<T>().binary_cross_entropy; }, aligned_target);
  return record_losses(
      op, apply_reduction(losses, options.reduction), logits, aligned_target, options.reduction,
      [](Pullback& p, const Tensor& gradient) {
        const Tensor &x = p.input(0), &t = p.input(1);
        if (p.needs(1)) p.give(1, masked_multiply(-gradient, x));
        if (is_recording()) return p.give(0, masked_multiply(gradient, (1 - t) * sigmoid(x) - t * sigmoid(-x)));
        p.give(0, internal::map_array(
                      op, x, []<class T>(T) { return kernels::get_math_kernels<T>().binary_cross_entropy_gradient; }, t,
                      gradient));
      });
}

Tensor l1_loss(const Tensor& prediction, const Tensor& target, LossOptions options) {
  static constexpr const char* op = "l1_loss";
  const Tensor aligned_target = align_target(op, prediction, target);
  if (is_tracing()) return apply_reduction(abs(prediction - aligned_target), options.reduction);
  const Tensor losses =
      map_reduce(op, [](auto a, auto b) { return std::abs(a - b); }, prediction, aligned_target, options.reduction);
  return record_losses(op, losses, prediction, aligned_target, options.reduction,
                       [](Pullback& p, const Tensor& gradient) {
                         set_difference_gradients(p, masked_multiply(gradient, sign(p.input(0) - p.input(1))));
                       });
}

Tensor huber_loss(const Tensor& prediction, const Tensor& target, HuberOptions options) {
  static constexpr const char* op = "huber_loss";
  CheckSettings(op).positive("delta", options.delta);
  const Tensor aligned_target = align_target(op, prediction, target);
  if (is_tracing()) {
    const Tensor error = prediction - aligned_target, clamped_error = clamp(error, -options.delta, options.delta);
    return apply_reduction(clamped_error * (error - clamped_error / 2), options.reduction);
  }
  const auto derivative = [delta = options.delta]<class T>(T error) {
    return std::min(std::max(error, static_cast<T>(-delta)), static_cast<T>(delta));
  };
  const auto loss = [derivative](auto a, auto b) { return derivative(a - b) * (a - b - derivative(a - b) / 2); };
  return record_losses(
      op, map_reduce(op, loss, prediction, aligned_target, options.reduction), prediction, aligned_target,
      options.reduction, [=](Pullback& p, const Tensor& gradient) {
        const auto compute_gradient = [derivative](auto a, auto b, auto g) {
          return masked_multiply(g, derivative(a - b));
        };
        set_difference_gradients(
            p, is_recording() ? masked_multiply(gradient, clamp(p.input(0) - p.input(1), -options.delta, options.delta))
                              : internal::map_floating(op, compute_gradient, p.input(0), p.input(1), gradient));
      });
}

Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, LossOptions options) {
  ProbabilityScope::reject_probabilities("kl_div", log_probabilities, true);
  const Tensor aligned_target = align_target("kl_div", log_probabilities, target);
  require(aligned_target.rank() >= 2, "kl_div: expected distributions [n, *], got {}", aligned_target.shape());
  require_probabilities("kl_div", aligned_target);
  const Tensor is_zero = aligned_target == 0;  // 0 * log 0 is 0
  const Tensor terms = aligned_target * where(is_zero, 0, log(where(is_zero, 1, aligned_target)) - log_probabilities);
  return apply_reduction(sum(flatten(terms, 1), 1), options.reduction);
}

namespace {

// Cross-entropy of logits or, if `is_normalized`, of log-probabilities.
Tensor compute_classification_loss(const char* op, const Tensor& logits, bool is_normalized, const Tensor& target,
                                   const CrossEntropyOptions& options) {
  ProbabilityScope::reject_probabilities(op, logits, is_normalized);
  require_samples(op, logits);
  CheckSettings(op).fraction("label_smoothing", options.label_smoothing);
  const bool has_soft_labels = is_floating(target.dtype()) && target.shape() == logits.shape();
  require(logits.rank() >= 2 && (has_soft_labels || target.shape() == logits.shape().erased(1)),
          "{}: expected logits [n, classes, *] and labels [n, *], got {} and {}", op, logits.shape(), target.shape());
  const Index class_count = logits.shape()[1];
  require(class_count > 1, "{}: with one class the loss is always 0; use binary cross-entropy for logits {}", op,
          logits.shape());
  const bool is_weighted = options.weight.defined();
  require(!is_weighted || options.weight.shape() == Shape{class_count}, "{}: expected {} class weights, got shape {}",
          op, class_count, options.weight.shape());
  const Tensor labels =
      has_soft_labels ? Tensor{} : validate_indices(op, "label", target, class_count, options.ignore_index);
  Axes classes_last{0};
  for (int axis = 2; axis <= logits.rank(); ++axis) classes_last.push_back(axis < logits.rank() ? axis : 1);
  Tensor scores = logits.rank() == 2 ? logits : permute(logits, classes_last);
  if (!is_normalized && !has_soft_labels && !is_weighted && !options.ignore_index && options.label_smoothing == 0 &&
      options.reduction == Reduction::mean && !is_tracing()) {
    return compute_mean_cross_entropy(reshape(scores, {labels.numel(), class_count}),
                                      reshape(labels, {labels.numel()}));
  }

  const Tensor weights = is_weighted ? cast(options.weight, logits.dtype()) : Tensor{};
  if (is_weighted) CheckSettings(op).non_negative("each class weight", min(detach(weights)).item());
  if (!is_normalized) scores = log_softmax(scores);
  if (is_weighted) scores = masked_multiply(weights, scores);
  if (has_soft_labels) {
    require_probabilities(op, target);
    const Tensor probabilities = permute(align_target(op, logits, target), classes_last);
    // 0 * log 0 is 0
    const Tensor masked_scores =
        !is_tracing() && all_finite(scores) ? scores : where((probabilities == 0) & (scores - scores != 0), 0, scores);
    return apply_reduction(
        apply_label_smoothing(-sum(masked_scores * probabilities, -1), scores, options.label_smoothing),
        options.reduction);
  }

  const auto gather_losses = [&](const Tensor& indices) {
    return apply_label_smoothing(-squeeze(gather(scores, -1, unsqueeze(indices, -1)), -1), scores,
                                 options.label_smoothing);
  };
  if (!is_weighted && !options.ignore_index) return apply_reduction(gather_losses(labels), options.reduction);
  const Tensor is_valid = labels != options.ignore_index.value_or(-1);
  const Tensor safe_labels = where(is_valid, labels, 0);
  const Tensor losses = where(is_valid, gather_losses(safe_labels), 0);
  if (options.reduction != Reduction::mean) return apply_reduction(losses, options.reduction);
  const Tensor total_weight =
      sum(is_weighted ? index_select(weights, 0, safe_labels) * is_valid : cast(is_valid, logits.dtype()));
  Tensor result = sum(losses) / where(total_weight == 0, 1, total_weight);
  LossNormalizerScope::add_entry(result, total_weight);
  return result;
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  return compute_classification_loss("cross_entropy", logits, false, target, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const CrossEntropyOptions& options) {
  return compute_classification_loss("nll_loss", log_probabilities, true, target, options);
}

}  // namespace luge

// Each metric takes a model's outputs, their targets, and optionally a weight for each sample `[n]` or each target.
// A sample of weight 2 counts as two samples.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include <luge/autograd/tensor.hpp>

namespace luge {

namespace metrics {

/// A metric that the Trainer accumulates batch by batch, so that it never holds the outputs of the whole set.
struct Streaming {
  /// The summary of one batch, such as its sums and counts in float64. `weight` may be undefined.
  std::function<Tensor(const Tensor& output, const Tensor& target, const Tensor& weight)> summarize;
  /// The metric's value, from the summary of all batches.
  std::function<double(const Tensor& summary)> finish;
  /// Combines the summaries of earlier and later samples, also across ranks. By default, it adds them.
  std::function<Tensor(const Tensor& earlier, const Tensor& later)> merge{};
};

}  // namespace metrics

/// A `metrics::Streaming`, as all built-in metrics are. Or any function of `(output, target, weight)`, or of
/// `(output, target)` for data that has no weights, which the Trainer calls once with the tensors of the whole set.
class Metric {
 public:
  Metric(metrics::Streaming streaming);
  /// A built-in function, such as `metrics::accuracy`, becomes its streaming form.
  Metric(double (*function)(const Tensor&, const Tensor&, const Tensor&));

  template <std::invocable<const Tensor&, const Tensor&, const Tensor&> Function>
  Metric(Function function)
    requires(!std::same_as<Function, Metric>)
      : function_(std::move(function)) {}

  template <std::invocable<const Tensor&, const Tensor&> Function>
  Metric(Function function)
    requires(!std::invocable<Function, const Tensor&, const Tensor&, const Tensor&>)
      : function_([function = std::move(function)](const Tensor& output, const Tensor& target, const Tensor& weight) {
          require(!weight.defined(), "the samples have weights, so the metric must take (output, target, weight)");
          return function(output, target);
        }) {}

  double operator()(const Tensor& output, const Tensor& target, const Tensor& weight = {}) const {
    return streaming_ ? streaming_->finish(streaming_->summarize(output, target, weight))
                      : function_(output, target, weight);
  }

  /// Null for a function of the whole set.
  const metrics::Streaming* get_streaming() const { return streaming_ ? &*streaming_ : nullptr; }

 private:
  std::optional<metrics::Streaming> streaming_;
  std::function<double(const Tensor&, const Tensor&, const Tensor&)> function_;
};

/// `{{"accuracy", metrics::accuracy}, {"top5", metrics::top_k(5)}}`
using Metrics = std::map<std::string, Metric>;

namespace metrics {

// For classification, logits `[n, classes, *]` need labels `[n, *]`, and ties go to the lowest index. Logits `[n]` or
// `[n, 1, *]` need targets of 0 and 1, and count as 1 above 0. In a Trainer's evaluation, the output of a final
// sigmoid counts as 1 above 0.5, the loss's `ignore_index` applies, and targets of the logits' shape are independent
// labels for `loss::BinaryCrossEntropy` and class probabilities for `loss::CrossEntropy`, `NLL` and `KL`.

/// The fraction of correct predictions.
double accuracy(const Tensor& output, const Tensor& target, const Tensor& weight = {});
/// The fraction of labels that are among the `k` highest logits.
Metric top_k(Index k);

/// With one logit, the score of class 1; otherwise the macro average over the classes that occur as a label or a
/// prediction.
double precision(const Tensor& output, const Tensor& target, const Tensor& weight = {});
double recall(const Tensor& output, const Tensor& target, const Tensor& weight = {});
double f1(const Tensor& output, const Tensor& target, const Tensor& weight = {});

/// float64 `[classes, classes]`: a row for each label, a column for each prediction.
Tensor confusion_matrix(const Tensor& output, const Tensor& target, const Tensor& weight = {});

/// A ratio whose denominator is 0 is 0.
struct ClassScore {
  double precision = 0;
  double recall = 0;
  double f1 = 0;
  double support = 0;  ///< The total weight of the samples with this label.
};
std::vector<ClassScore> class_scores(const Tensor& confusion);

/// `metric` without the targets that equal `label`, such as padding.
Metric ignoring(Index label, Metric metric);

// For regression, outputs and targets have the same shape, but `[n, 1]` matches `[n]`.

double mae(const Tensor& output, const Tensor& target, const Tensor& weight = {});
double rmse(const Tensor& output, const Tensor& target, const Tensor& weight = {});
/// 1 - squared error / variance, averaged over the outputs. A constant target scores 1 if it is predicted exactly, and
/// 0 otherwise.
double r2(const Tensor& output, const Tensor& target, const Tensor& weight = {});

}  // namespace metrics
}  // namespace luge

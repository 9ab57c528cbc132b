#include <cmath>

#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/train/metrics.hpp>

#include "ops/index_checks.hpp"
#include "ops/probability_scope.hpp"
#include "train/metric_scope.hpp"
#include "train/sample_weights.hpp"

namespace luge::metrics {
namespace {

// Row-major, one for each target.
Tensor make_weights(const char* op, const Tensor& target, const Tensor& weight) {
  if (!weight.defined()) return ones(target.shape(), f64);
  return contiguous(broadcast_to(align_weights(op, weight, target.shape()), target.shape()));
}

double divide_or_zero(double dividend, double divisor) { return divisor > 0 ? dividend / divisor : 0; }

Shape remove_unit_axes(const Shape& shape) {
  Shape result;
  for (const Index size : shape) {
    if (size != 1) result.push_back(size);
  }
  return result;
}

// Row-major, and as large as `other` on each axis: the summaries of batches may differ in their sequence length.
Tensor pad_like(Tensor summary, const Tensor& other) {
  require(summary.rank() == other.rank(), "the targets of two batches differ in rank");
  for (int axis = 0; axis < summary.rank(); ++axis) {
    const Index missing = other.size(axis) - summary.size(axis);
    if (missing > 0) summary = cat({summary, zeros(summary.shape().with(axis, missing), f64)}, axis);
  }
  return contiguous(summary);
}

// `add_batch(mean, output, target, weight)` adds the terms of a batch.
Streaming make_mean(const char* op, auto add_batch) {
  return {.summarize =
              [=](const Tensor& output, const Tensor& target, const Tensor& weight) {
                WeightedMean mean;
                add_batch(mean, output, target, weight);
                return tensor<double>({2}, {mean.total, mean.weight});
              },
          .finish =
              [=](const Tensor& summary) {
                const auto sums = summary.values<double>();
                require_weight(op, sums[1]);
                return sums[0] / sums[1];
              }};
}

// Validated labels, with the predicted class and the weight of each, all row-major.
struct ClassificationInputs {
  ClassificationInputs(const char* op, const Tensor& output, const Tensor& target, const Tensor& weight)
      : logits(detach(output)), labels(detach(target)) {
    const Shape& shape = output.shape();
    const bool has_samples = output.rank() > 0 && output.numel() > 0 && target.rank() > 0;
    const Loss* loss = TargetScope::find_loss(target);
    const auto* cross_entropy = dynamic_cast<const loss::CrossEntropy*>(loss);
    if (has_samples && output.rank() > 1 && shape[1] > 1 && target.shape() == shape &&
        (cross_entropy != nullptr || dynamic_cast<const loss::KL*>(loss) != nullptr)) {
      labels = argmax(labels, 1);
      cross_entropy = nullptr;  // its ignore_index does not apply to probabilities
    }
    is_binary = !(has_samples && output.rank() > 1 && shape[1] > 1 && labels.shape() == shape.erased(1));
    if (is_binary) {
      require(has_samples && remove_unit_axes(shape) == remove_unit_axes(target.shape()),
              "{}: expected logits [n, classes, *] and labels [n, *], got {} and {}", op, shape, target.shape());
      if (output.rank() > 1 && shape.back() > 1) channel_count = shape[1];
      require(channel_count == 1 || dynamic_cast<const loss::BinaryCrossEntropy*>(loss) != nullptr,
              "{}: expected logits [n, classes, *] and labels [n, *], got {} and {}. For one-hot targets pass "
              "argmax(target, 1); for independent binary labels, flatten the output and the target",
              op, shape, target.shape());
    }

    weights = make_weights(op, labels, weight);
    if (!is_binary && cross_entropy != nullptr && cross_entropy->options().ignore_index)
      weights = contiguous(where(labels == *cross_entropy->options().ignore_index, 0, weights));
    if (std::isnan(max(logits).item())) {
      const Tensor max_logits = reshape(is_binary ? logits : max(logits, 1), labels.shape());
      require(!std::isnan(max(where(weights > 0, max_logits, 0)).item()), "{}: an output is NaN", op);
    }
    const Tensor masked_labels = where(weights > 0, labels, 0);
    const Tensor integers = cast(masked_labels, i64);
    require(sum(integers != masked_labels).item() == 0, "{}: the labels are not integers", op);
    labels = validate_indices(op, "label", integers, get_class_count());
  }

  Index get_class_count() const { return is_binary ? 2 : logits.size(1); }

  // Calls `visit(label, prediction, weight, channel)` for each label.
  void for_each(const auto& visit) const {
    const double threshold = ProbabilityScope::find_source(logits) != nullptr ? 0.5 : 0;
    const Tensor predictions = contiguous(is_binary ? cast(logits > threshold, i64) : argmax(logits, 1));
    const Index channel_stride = channel_count > 1 ? logits.shape().product(2, logits.rank()) : 1;
    for (Index i = 0; i < labels.numel(); ++i) {
      visit(labels.data<Index>()[i], predictions.data<Index>()[i], weights.data<double>()[i],
            channel_count > 1 ? i / channel_stride % channel_count : 0);
    }
  }

  Tensor logits, labels, weights;
  bool is_binary = false;   // each logit decides between 0 and 1
  Index channel_count = 1;  // of independent binary labels
};

Streaming make_accuracy() {
  return make_mean("accuracy", [](WeightedMean& mean, const auto&... batch) {
    ClassificationInputs("accuracy", batch...).for_each([&](Index label, Index prediction, double weight, Index) {
      mean.add(label == prediction ? 1 : 0, weight);
    });
  });
}

// The columns of a `[classes, 4]` table of weights.
enum CountColumn : std::uint8_t { true_positives, predicted_count, support, total_weight, count_column_count };

void add_counts(std::span<double> counts, Index label, Index prediction, double weight) {
  counts[label * count_column_count + support] += weight;
  counts[prediction * count_column_count + predicted_count] += weight;
  if (label == prediction) counts[label * count_column_count + true_positives] += weight;
}

std::vector<ClassScore> compute_scores(std::span<const double> counts) {
  std::vector<ClassScore> scores;
  for (; !counts.empty(); counts = counts.subspan(count_column_count)) {
    const double correct = counts[true_positives];
    scores.push_back({divide_or_zero(correct, counts[predicted_count]), divide_or_zero(correct, counts[support]),
                      divide_or_zero(2 * correct, counts[predicted_count] + counts[support]), counts[support]});
  }
  return scores;
}

// The mean of a score over the classes that occur. Of binary labels, only class 1 of each channel counts.
Streaming make_class_mean(const char* op, double ClassScore::* field) {
  const auto summarize = [=](const auto&... batch) {
    const ClassificationInputs inputs(op, batch...);
    Tensor table =
        zeros({inputs.is_binary ? inputs.channel_count : inputs.get_class_count(), +count_column_count}, f64);
    inputs.for_each([&, counts = table.edit<double>()](Index label, Index prediction, double weight, Index channel) {
      counts[total_weight] += weight;
      if (!inputs.is_binary) return add_counts(counts, label, prediction, weight);
      const std::span<double> row = counts.subspan(channel * count_column_count);
      if (label == 1) row[support] += weight;
      if (prediction == 1) row[predicted_count] += weight;
      if (label == 1 && prediction == 1) row[true_positives] += weight;
    });
    return table;
  };
  const auto finish = [=](const Tensor& table) {
    std::span<const double> counts = table.values<double>();
    require_weight(op, counts[total_weight]);
    WeightedMean mean;
    for (const ClassScore& score : compute_scores(counts)) {
      mean.add(score.*field, counts[predicted_count] + counts[support] > 0 ? 1 : 0);
      counts = counts.subspan(count_column_count);
    }
    return mean.value();
  };
  return {summarize, finish, [](const Tensor& a, const Tensor& b) { return pad_like(a, b) + pad_like(b, a); }};
}

// Calls `visit(column, output, target, weight)` for each target.
void for_each_regression_target(const char* op, const Tensor& output, const Tensor& target, const Tensor& weight,
                                const auto& visit) {
  const auto remove_trailing_unit_axis = [](const Shape& shape) {
    return shape.rank() > 1 && shape.back() == 1 ? shape.erased(shape.rank() - 1) : shape;
  };
  const Shape &output_shape = output.shape(), &target_shape = target.shape();
  require(target.rank() > 0 && target.numel() > 0 &&
              (output_shape == target_shape || remove_trailing_unit_axis(output_shape) == target_shape ||
               output_shape == remove_trailing_unit_axis(target_shape)),
          "{}: expected outputs and targets of the same shape [n, *], got {} and {}", op, output_shape, target_shape);
  const Tensor weights = weight.defined() ? make_weights(op, target, weight) : Tensor{};
  const Tensor outputs = internal::ensure_layout(internal::convert_dtype(output, f64)),
               targets = internal::ensure_layout(internal::convert_dtype(target, f64));
  const double *actual = outputs.data<double>(), *expected = targets.data<double>();
  const double* weight_values = weights.defined() ? weights.data<double>() : nullptr;
  const Index count = target.numel(), column_count = count / target.size(0);
  for (Index i = 0; i < count;) {
    for (Index column = 0; column < column_count; ++column, ++i)
      visit(column, actual[i], expected[i], weight_values != nullptr ? weight_values[i] : 1);
  }
}

Streaming make_mean_error(const char* op, auto compute_term) {
  return make_mean(op, [=](WeightedMean& mean, const auto&... batch) {
    for_each_regression_target(op, batch..., [&](Index, double actual, double expected, double weight) {
      mean.add(compute_term(actual - expected), weight);
    });
  });
}

Streaming make_mae() {
  return make_mean_error("mae", [](double error) { return std::abs(error); });
}

Streaming make_rmse() {
  const Streaming mse = make_mean_error("rmse", [](double error) { return error * error; });
  return {mse.summarize, [=](const Tensor& summary) { return std::sqrt(mse.finish(summary)); }};
}

// Of one output column: the weight, the targets' mean and squared deviations from it, and the squared errors.
enum MomentColumn : std::uint8_t { column_weight, target_mean, squared_deviation, squared_error, moment_count };

// Chan's update: no cancellation, and a deviation of exactly 0 for a constant target.
void add_moments(double* total, const double* addend) {
  if (addend[column_weight] == 0) return;
  const double offset = addend[target_mean] - total[target_mean], earlier_weight = total[column_weight];
  total[column_weight] += addend[column_weight];
  const double shift = offset * (addend[column_weight] / total[column_weight]);
  total[target_mean] += shift;
  total[squared_deviation] += addend[squared_deviation] + earlier_weight * offset * shift;
  total[squared_error] += addend[squared_error];
}

Streaming make_r2() {
  const auto summarize = [](const Tensor& output, const Tensor& target, const Tensor& weights) {
    Shape shape = target.rank() > 0 ? target.shape().erased(0) : Shape{};
    shape.push_back(moment_count);
    Tensor moments = zeros(shape, f64);
    double* totals = moments.mutable_data<double>();
    for_each_regression_target(
        "r2", output, target, weights, [=](Index column, double actual, double expected, double weight) {
          const std::array addend{weight, expected, 0.0, weight * (actual - expected) * (actual - expected)};
          add_moments(totals + column * moment_count, addend.data());
        });
    return moments;
  };
  const auto finish = [](const Tensor& moments) {
    WeightedMean score;
    for (Index offset = 0; offset < moments.numel(); offset += moment_count) {
      const double* column = moments.data<double>() + offset;
      const double error = column[squared_error], deviation = column[squared_deviation];
      const bool is_constant = deviation == 0 && !std::isnan(error);
      score.add(is_constant ? (error == 0 ? 1 : 0) : 1 - error / deviation, column[column_weight] > 0 ? 1 : 0);
    }
    require_weight("r2", score.weight);
    return score.value();
  };
  const auto merge = [](const Tensor& earlier, const Tensor& later) {
    Tensor moments = clone(pad_like(earlier, later));
    const Tensor addends = pad_like(later, earlier);
    double* totals = moments.mutable_data<double>();
    for (Index offset = 0; offset < moments.numel(); offset += moment_count)
      add_moments(totals + offset, addends.data<double>() + offset);
    return moments;
  };
  return {summarize, finish, merge};
}

using MetricFunction = double (*)(const Tensor&, const Tensor&, const Tensor&);

std::optional<Streaming> find_streaming_form(MetricFunction function) {
  if (function == accuracy) return make_accuracy();
  if (function == precision) return make_class_mean("precision", &ClassScore::precision);
  if (function == recall) return make_class_mean("recall", &ClassScore::recall);
  if (function == f1) return make_class_mean("f1", &ClassScore::f1);
  if (function == mae) return make_mae();
  if (function == rmse) return make_rmse();
  if (function == r2) return make_r2();
  return {};
}

}  // namespace

double accuracy(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(accuracy)(output, target, weight);
}

double precision(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(precision)(output, target, weight);
}

double recall(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(recall)(output, target, weight);
}

double f1(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(f1)(output, target, weight);
}

double mae(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(mae)(output, target, weight);
}

double rmse(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(rmse)(output, target, weight);
}

double r2(const Tensor& output, const Tensor& target, const Tensor& weight) {
  return Metric(r2)(output, target, weight);
}

Metric top_k(Index k) {
  CheckSettings("top_k").positive("k", k);
  return make_mean("top_k", [k](WeightedMean& mean, const auto&... batch) {
    const ClassificationInputs inputs("top_k", batch...);
    require(inputs.channel_count == 1, "top_k: expected one label for each sample, got {} independent binary labels",
            inputs.channel_count);
    if (inputs.is_binary) {
      return inputs.for_each([&](Index label, Index prediction, double weight, Index) {
        mean.add(k > 1 || label == prediction ? 1 : 0, weight);
      });
    }
    const Tensor rows = internal::ensure_layout(inputs.logits, internal::make_innermost_order(1, inputs.logits.rank()));
    const Index class_count = inputs.get_class_count();
    dispatch_numeric(rows.dtype(), "top_k", [&]<class T>(T) {
      for (Index i = 0; i < inputs.labels.numel(); ++i) {
        const T* row = rows.data<T>() + i * class_count;
        const T* label_logit = row + inputs.labels.data<Index>()[i];
        const Index rank = std::count_if(row, label_logit, [&](T logit) { return logit >= *label_logit; }) +
                           std::count_if(label_logit, row + class_count, [&](T logit) { return logit > *label_logit; });
        mean.add(rank < k ? 1 : 0, inputs.weights.data<double>()[i]);
      }
    });
  });
}

void add_to_confusion_matrix(Tensor& matrix, const Tensor& output, const Tensor& target, const Tensor& weight) {
  const ClassificationInputs inputs("confusion_matrix", output, target, weight);
  const Index class_count = inputs.get_class_count();
  if (!matrix.defined()) matrix = zeros({class_count, class_count}, f64);
  require(matrix.size(0) == class_count, "confusion_matrix: one batch has {} classes, and another {}", matrix.size(0),
          class_count);
  inputs.for_each([=, cells = matrix.edit<double>()](Index label, Index prediction, double label_weight, Index) {
    cells[label * class_count + prediction] += label_weight;
  });
}

Tensor confusion_matrix(const Tensor& output, const Tensor& target, const Tensor& weight) {
  Tensor matrix;
  add_to_confusion_matrix(matrix, output, target, weight);
  require_weight("confusion_matrix", sum(matrix).item());
  return matrix;
}

std::vector<ClassScore> class_scores(const Tensor& confusion) {
  require(confusion.rank() == 2 && confusion.size(0) == confusion.size(1),
          "expected a square confusion matrix, got shape {}", confusion.shape());
  const Index class_count = confusion.size(0);
  const std::vector<double> cells = confusion.to_vector<double>();
  std::vector<double> counts(class_count * count_column_count);
  for (Index i = 0; i < std::ssize(cells); ++i) add_counts(counts, i / class_count, i % class_count, cells[i]);
  return compute_scores(counts);
}

Metric ignoring(Index label, Metric metric) {
  const auto wrap = [label](auto function) {
    return [label, function = std::move(function)](const Tensor& output, const Tensor& target, const Tensor& weight) {
      return function(output, target, where(target == label, 0, make_weights("ignoring", target, weight)));
    };
  };
  const Streaming* streaming = metric.get_streaming();
  if (streaming == nullptr) return wrap(std::move(metric));
  return Streaming{wrap(streaming->summarize), streaming->finish, streaming->merge};
}

}  // namespace luge::metrics

namespace luge {

Metric::Metric(metrics::Streaming streaming) : streaming_(std::move(streaming)) {
  require(streaming_->summarize && streaming_->finish, "metrics::Streaming: `summarize` and `finish` are required");
  if (!streaming_->merge) streaming_->merge = std::plus{};
}

Metric::Metric(double (*function)(const Tensor&, const Tensor&, const Tensor&)) : function_(function) {
  if (auto streaming = metrics::find_streaming_form(function)) *this = Metric(std::move(*streaming));
}

}  // namespace luge

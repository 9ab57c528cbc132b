#pragma once

#include <functional>
#include <optional>

#include <luge/core/owned.hpp>
#include <luge/data/dataset.hpp>
#include <luge/nn/loss.hpp>
#include <luge/nn/module.hpp>

namespace luge {

/// The result of a loss function of the `Batch`, which may also return only the loss tensor.
struct Outcome {
  /// A scalar, the batch's mean; or the losses of its samples `[n, *]`, of which the Trainer takes the weighted mean.
  Tensor loss;
  /// The output for `predict` and the metrics. By default, the model's output for the batch's input.
  Tensor output{};
  /// The denominator of a scalar loss, such as a token count. By default, the sample count or the total sample weight;
  /// for the result of `cross_entropy` with class weights or ignored labels, that function's denominator.
  std::optional<double> weight{};
};

/// The function that a Trainer minimizes. It is constructed from any of:
/// - a `Loss`, such as `loss::MSE{}`;
/// - a function `(output, target)` that returns the mean loss, or the losses of the samples;
/// - a function `(const Batch&)` that runs the model itself, and returns the same or an `Outcome`.
class Objective {
 public:
  template <std::convertible_to<Owned<Loss>> AnyLoss>
  Objective(AnyLoss loss) : loss_(std::move(loss)) {}

  template <std::invocable<const Tensor&, const Tensor&> Function>
  Objective(Function function)
    requires(!std::derived_from<Function, Loss>)
      : output_function_(std::move(function)) {}

  template <std::invocable<const Batch&> Function>
  Objective(Function function)
      : batch_function_(
            [function = std::move(function)](const Batch& batch) mutable { return Outcome{function(batch)}; }) {}

  bool sees_whole_batch() const { return static_cast<bool>(batch_function_); }
  /// The `Loss`, or null for a function.
  const Loss* get_loss() const { return loss_ ? &**loss_ : nullptr; }
  /// A text that is the same in every build: the class and settings of a `Loss`, or the form of a function.
  std::string describe() const;

  /// Returns the batch's mean loss as a scalar, and its weight. `model` may be null if `sees_whole_batch()`.
  /// If the batch `is_part` of a step, a weight that cannot be determined is an error.
  Outcome evaluate(const nn::Layer* model, const Batch& batch, bool is_part = false) const;
  /// `evaluate` when no gradient of the loss is needed. The tape is off unless the loss function calls `grad`.
  Outcome evaluate_for_inference(const nn::Layer* model, const Batch& batch);

 private:
  std::optional<Owned<Loss>> loss_;
  std::function<Tensor(const Tensor&, const Tensor&)> output_function_;
  std::function<Outcome(const Batch&)> batch_function_;
  bool calls_grad_ = false;
  mutable bool is_checked_ = false;  ///< Errors in the form of the loss show in any batch, so only one is checked.
};

}  // namespace luge

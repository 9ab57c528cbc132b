// Loss functions. By default, `reduction` takes the mean over the samples.
#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>

namespace luge {

enum class Reduction : std::uint8_t { mean, sum, none };

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

/// The squared error, without broadcasting. `[n, 1]` matches `[n]`; any other shape mismatch is an error.
Tensor mse_loss(const Tensor& prediction, const Tensor& target, LossOptions options = {});

/// The absolute error. Shapes match as for `mse_loss`.
Tensor l1_loss(const Tensor& prediction, const Tensor& target, LossOptions options = {});

struct HuberOptions {
  double delta = 1;
  Reduction reduction = Reduction::mean;
};

/// Half the squared error up to `delta`, and linear beyond. Shapes match as for `mse_loss`.
Tensor huber_loss(const Tensor& prediction, const Tensor& target, HuberOptions options = {});

/// KL(target || prediction), of log-probabilities `[n, *]` against probabilities of that shape. A sample's loss is the
/// sum over its elements, so the mean is PyTorch's "batchmean".
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, LossOptions options = {});

/// Takes logits, and targets in [0, 1] that may be integer or bool. Shapes match as for `mse_loss`.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target, LossOptions options = {});

struct CrossEntropyOptions {
  Tensor weight{};                      ///< One per class. The mean then divides by the labels' total weight.
  std::optional<Index> ignore_index{};  ///< Samples with this label are excluded.
  double label_smoothing = 0;
  Reduction reduction = Reduction::mean;
};

/// Takes logits `[n, classes, *]`, and either int64 labels `[n, *]` or probabilities of the logits' shape.
/// If every label is ignored, the loss and its gradient are 0.
Tensor cross_entropy(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options = {});

/// As `cross_entropy`, but takes log-probabilities, such as the output of `log_softmax`.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const CrossEntropyOptions& options = {});

}  // namespace luge

// Distributions over tensors. Log-probabilities and entropies are differentiable.
#pragma once

#include <luge/ops/arithmetic.hpp>

namespace luge {

/// A batch of distributions over the classes of the last axis.
class Categorical {
 public:
  /// A logit of -inf means a probability of 0.
  explicit Categorical(const Tensor& logits);

  /// int64, with the shape of the logits without their last axis.
  Tensor sample() const;
  Tensor log_prob(const Tensor& classes) const;
  Tensor entropy() const;
  Tensor probs() const;

 private:
  Tensor log_probs_;
};

/// Independent normal distributions. `mean` and the standard deviation `stddev` broadcast.
class Normal {
 public:
  Normal(const Operand& mean, const Operand& stddev);

  /// Detached, as policy gradients require. The result's shape is `sample_shape` followed by the parameters' shape.
  Tensor sample(const Shape& sample_shape = {}) const;
  /// A reparameterized sample, differentiable in `mean` and `stddev`.
  Tensor rsample(const Shape& sample_shape = {}) const;
  Tensor log_prob(const Tensor& value) const;
  Tensor entropy() const;

  /// KL(p || q), element-wise.
  friend Tensor kl_divergence(const Normal& p, const Normal& q);

 private:
  Tensor mean_, stddev_;
};

}  // namespace luge

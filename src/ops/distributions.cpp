#include <cmath>
#include <numbers>

#include <luge/autograd/record.hpp>
#include <luge/ops/activation.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/distributions.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "ops/operands.hpp"

namespace luge {
namespace {

const double log_sqrt_two_pi = std::log(2 * std::numbers::pi) / 2;

}  // namespace

Categorical::Categorical(const Tensor& logits) {
  require(logits.rank() > 0 && logits.size(-1) > 0, "Categorical: expected logits [*, classes], got {}",
          logits.shape());
  log_probs_ = log_softmax(logits);
  require(is_tracing() || all_finite(max(detach(log_probs_), -1)),
          "Categorical: a row of logits has NaN or infinity, or is -inf for every class");
}

// The Gumbel-max trick: the argmax of the log-probabilities plus Gumbel noise has this distribution.
Tensor Categorical::sample() const {
  const Tensor uniform = maximum(rand(log_probs_.shape(), f64), 0x1p-60);
  return argmax(cast(detach(log_probs_), f64) - log(-log(uniform)), -1);
}

Tensor Categorical::log_prob(const Tensor& classes) const {
  const Shape shape =
      broadcast_shapes(classes.shape(), log_probs_.shape().erased(log_probs_.rank() - 1), "Categorical::log_prob");
  require(shape == classes.shape(), "Categorical::log_prob: classes of shape {} do not match logits of shape {}",
          classes.shape(), log_probs_.shape());
  return squeeze(
      gather(broadcast_to(log_probs_, shape.inserted(shape.rank(), log_probs_.size(-1))), -1, unsqueeze(classes, -1)),
      -1);
}

Tensor Categorical::entropy() const { return -sum(probs() * where(log_probs_ == -INFINITY, 0, log_probs_), -1); }

Tensor Categorical::probs() const { return exp(log_probs_); }

Normal::Normal(const Operand& mean, const Operand& stddev) {
  const Operands operands("Normal", mean, stddev, Promotion::floating);
  const Shape shape = broadcast_shapes(operands.a.shape(), operands.b.shape(), "Normal");
  mean_ = broadcast_to(operands.a, shape);
  stddev_ = broadcast_to(operands.b, shape);
  const double min_stddev = operands.b.numel() > 0 && !is_tracing() ? min(detach(operands.b)).item() : 1;
  require(min_stddev > 0, "Normal: stddev must be positive, got {}", min_stddev);
}

Tensor Normal::sample(const Shape& sample_shape) const {
  const NoGrad guard;
  return rsample(sample_shape);
}

Tensor Normal::rsample(const Shape& sample_shape) const {
  Shape shape = sample_shape;
  for (const Index size : mean_.shape()) shape.push_back(size);
  return mean_ + stddev_ * randn(shape, mean_.dtype());
}

Tensor Normal::log_prob(const Tensor& value) const {
  return -0.5 * square((value - mean_) / stddev_) - log(stddev_) - log_sqrt_two_pi;
}

Tensor Normal::entropy() const { return log(stddev_) + (0.5 + log_sqrt_two_pi); }

Tensor kl_divergence(const Normal& p, const Normal& q) {
  const Tensor ratio = p.stddev_ / q.stddev_;
  return 0.5 * (square(ratio) + square((p.mean_ - q.mean_) / q.stddev_) - 1) - log(ratio);
}

}  // namespace luge

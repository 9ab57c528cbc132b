// Layers that have no parameters.
#pragma once

#include <functional>

#include <luge/nn/module.hpp>
#include <luge/ops/activation.hpp>
#include <luge/ops/shape.hpp>

namespace luge::nn {

struct ReLU final : Layer {
  Tensor forward(const Tensor& x) const override { return relu(x); }
  Activation as_activation() const override { return Activation::relu; }
};

struct Tanh final : Layer {
  Tensor forward(const Tensor& x) const override { return tanh(x); }
  Activation as_activation() const override { return Activation::tanh; }
};

struct Sigmoid final : Layer {
  Tensor forward(const Tensor& x) const override { return sigmoid(x); }
  Activation as_activation() const override { return Activation::sigmoid; }
};

struct GELU final : Layer {
  Tensor forward(const Tensor& x) const override { return gelu(x); }
};

struct SiLU final : Layer {
  Tensor forward(const Tensor& x) const override { return silu(x); }
};

struct ELU final : Layer {
  explicit ELU(double negative_scale = 1) : alpha(negative_scale) {}
  Tensor forward(const Tensor& x) const override { return elu(x, alpha); }
  std::string settings() const override { return fmt::format("{}", alpha); }

  double alpha;
};

struct LeakyReLU final : Layer {
  explicit LeakyReLU(double negative_slope = 0.01) : slope(negative_slope) {}
  Tensor forward(const Tensor& x) const override { return leaky_relu(x, slope); }
  std::string settings() const override { return fmt::format("{}", slope); }

  double slope;
};

struct Softplus final : Layer {
  Tensor forward(const Tensor& x) const override { return softplus(x); }
};

/// Over the last axis. Omit it before `loss::CrossEntropy`, which takes logits.
struct Softmax final : Layer {
  Tensor forward(const Tensor& x) const override { return softmax(x); }
};

/// Over the last axis.
struct LogSoftmax final : Layer {
  Tensor forward(const Tensor& x) const override { return log_softmax(x); }
};

/// Flattens all axes after the first.
struct Flatten final : Layer {
  Tensor forward(const Tensor& x) const override { return flatten(x, 1); }
};

/// Zeroes each element with probability `p` in training mode. The identity in evaluation mode.
class Dropout final : public Layer {
 public:
  explicit Dropout(double p = 0.5);

  Tensor forward(const Tensor& x) const override { return is_training() ? dropout(x, p_) : x; }
  std::string settings() const override { return fmt::format("{}", p_); }

 private:
  double p_;
};

/// Wraps a function of one tensor: `nn::Lambda{[](const Tensor& x) { return sin(x); }}`.
class Lambda final : public Layer {
 public:
  explicit Lambda(std::function<Tensor(const Tensor&)> function) : function_(std::move(function)) {}

  Tensor forward(const Tensor& x) const override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

}  // namespace luge::nn

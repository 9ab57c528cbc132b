#pragma once

#include <luge/nn/module.hpp>

namespace luge::nn {

struct NormLayerOptions {
  double eps = 1e-5;
  bool affine = true;  ///< Learns a weight (initially 1) and a bias (initially 0).
};

struct BatchNormLayerOptions {
  double eps = 1e-5;
  double momentum = 0.1;  ///< The weight of each batch in the running statistics.
  bool affine = true;
};

struct RMSNormOptions {
  double eps = 1e-6;
  bool affine = true;  ///< Learns a weight. There is no bias.
};

/// Base class with the parameters of the normalization layers.
class Normalisation : public Layer {
 public:
  void visit(Visitor& visitor) override;
  std::string settings() const override;

  Tensor weight, bias;

 protected:
  Normalisation(const char* name, const Shape& shape, const NormLayerOptions& options);

  Shape shape_;
  double eps_;
};

/// Uses each batch's statistics in training mode, and their running averages in evaluation mode.
class BatchNorm : public Normalisation {
 public:
  Tensor forward(const Tensor& x) const final;
  Tensor forward_fused(const Tensor& x, Following& following) const final;
  void visit(Visitor& visitor) final;
  std::string settings() const final;

  Tensor running_mean, running_var, num_batches_tracked;

 protected:
  BatchNorm(bool is_2d, Index channels, const BatchNormLayerOptions& options);

 private:
  bool is_2d_;
  double momentum_;
};

/// For `[n, channels]` or `[n, channels, length]`.
struct BatchNorm1d final : BatchNorm {
  explicit BatchNorm1d(Index channels, const BatchNormLayerOptions& options = {})
      : BatchNorm(false, channels, options) {}
};

/// For `[n, channels, height, width]`.
struct BatchNorm2d final : BatchNorm {
  explicit BatchNorm2d(Index channels, const BatchNormLayerOptions& options = {})
      : BatchNorm(true, channels, options) {}
};

/// Normalizes over the trailing axes, whose sizes are `shape`: `LayerNorm{128}`.
struct LayerNorm final : Normalisation {
  explicit LayerNorm(const Shape& shape, const NormLayerOptions& options = {})
      : Normalisation("LayerNorm", shape, options) {}
  Tensor forward(const Tensor& x) const override;
};

struct RMSNorm final : Normalisation {
  explicit RMSNorm(const Shape& shape, const RMSNormOptions& options = {});
  Tensor forward(const Tensor& x) const override;
};

class GroupNorm final : public Normalisation {
 public:
  GroupNorm(Index groups, Index channels, const NormLayerOptions& options = {});
  Tensor forward(const Tensor& x) const override;
  std::string settings() const override { return fmt::format("{}, {}", group_count_, Normalisation::settings()); }

 private:
  Index group_count_;
};

}  // namespace luge::nn

// Convolution and pooling layers, for images `[n, channels, height, width]` and signals `[n, channels, length]`.
#pragma once

#include <luge/nn/module.hpp>
#include <luge/ops/conv.hpp>

namespace luge::nn {

struct ConvLayerOptions {
  Size2 kernel = 3;
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 output_padding = 0;  ///< For `ConvTranspose2d` only.
  Size2 dilation = 1;
  Index groups = 1;
  bool bias = true;
};

/// Base class with the parameters and options of the convolution layers.
class Convolution : public Layer {
 public:
  void visit(Visitor& visitor) override;
  std::string settings() const override;

  Tensor weight;  ///< `[out, in / groups, *kernel]`; if transposed, `[in, out / groups, *kernel]`
  Tensor bias;    ///< `[out]`, or undefined

 protected:
  enum class Kind : std::uint8_t { conv1d, conv2d, conv_transpose2d };

  Convolution(Kind kind, Index in, Index out, const ConvLayerOptions& options);
  ConvOptions make_op_options(Activation activation) const;

  Index in_channels_, out_channels_;
  ConvLayerOptions options_;
};

struct Conv1d final : Convolution {
  Conv1d(Index in, Index out, const ConvLayerOptions& options = {}) : Convolution(Kind::conv1d, in, out, options) {}
  Tensor forward(const Tensor& x) const override { return conv1d(x, weight, bias, make_op_options(Activation::none)); }
  Tensor forward_fused(const Tensor& x, Following& following) const override;
};

struct Conv2d final : Convolution {
  Conv2d(Index in, Index out, const ConvLayerOptions& options = {}) : Convolution(Kind::conv2d, in, out, options) {}
  Tensor forward(const Tensor& x) const override { return conv2d(x, weight, bias, make_op_options(Activation::none)); }
  Tensor forward_fused(const Tensor& x, Following& following) const override;
};

struct ConvTranspose2d final : Convolution {
  ConvTranspose2d(Index in, Index out, const ConvLayerOptions& options = {})
      : Convolution(Kind::conv_transpose2d, in, out, options) {}
  Tensor forward(const Tensor& x) const override;
};

/// Base class of the pooling layers. `stride` defaults to `kernel`.
struct Pool : Layer {
  explicit Pool(const PoolOptions& pool_options = {}) : options(pool_options) {}
  std::string settings() const override;

  PoolOptions options;
};

struct MaxPool2d final : Pool {
  using Pool::Pool;
  Tensor forward(const Tensor& x) const override { return max_pool2d(x, options); }

  /// If `following` starts with a `MaxPool2d`, removes and returns it for the caller to fuse. Otherwise returns null.
  static const MaxPool2d* take(Following& following);
};

struct MaxPool1d final : Pool {
  using Pool::Pool;
  Tensor forward(const Tensor& x) const override { return max_pool1d(x, options); }
};

struct AvgPool2d final : Pool {
  using Pool::Pool;
  Tensor forward(const Tensor& x) const override { return avg_pool2d(x, options); }
};

struct AvgPool1d final : Pool {
  using Pool::Pool;
  Tensor forward(const Tensor& x) const override { return avg_pool1d(x, options); }
};

/// Pools to a fixed output size: `AdaptiveAvgPool2d{1}`, `AdaptiveMaxPool2d{{4, 6}}`.
struct AdaptivePool : Layer {
  explicit AdaptivePool(Size2 output_size) : size(output_size) {}
  std::string settings() const override { return luge::to_string(size); }

  Size2 size;
};

struct AdaptiveAvgPool2d final : AdaptivePool {
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& x) const override { return adaptive_avg_pool2d(x, size); }
};

struct AdaptiveMaxPool2d final : AdaptivePool {
  using AdaptivePool::AdaptivePool;
  Tensor forward(const Tensor& x) const override { return adaptive_max_pool2d(x, size); }
};

}  // namespace luge::nn

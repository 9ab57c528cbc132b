// Convolution and pooling of images `[n, channels, height, width]` and of signals `[n, channels, length]`.
// Results have a channels-last memory layout, which is also the preferred input layout of these ops.
#pragma once

#include <optional>

#include <luge/ops/activation.hpp>

namespace luge {

/// One size for both axes, or `{height, width}`. 1-D ops take one size.
struct Size2 {
  constexpr Size2(Index size) : height(size), width(size) {}
  constexpr Size2(Index rows, Index columns) : height(rows), width(columns) {}

  Index height, width;
};

std::string to_string(Size2 size);

struct ConvOptions {
  Size2 stride = 1;
  Size2 padding = 0;  ///< Zero padding on each side.
  Size2 dilation = 1;
  Index groups = 1;
  Activation activation = Activation::none;  ///< Fused: applied to the result in the same pass.
};

/// The weight is `[out, channels / groups, *kernel]`, and the bias `[out]`.
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

struct ConvTransposeOptions {
  Size2 stride = 1;
  Size2 padding = 0;
  Size2 output_padding = 0;  ///< Less than `stride`. Selects among the sizes that `conv2d` maps to the input size.
  Size2 dilation = 1;
  Index groups = 1;
};

/// The transpose of `conv2d`. The weight is `[channels, out / groups, height, width]`.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

struct PoolOptions {
  Size2 kernel = 2;
  std::optional<Size2> stride{};  ///< Defaults to `kernel`.
  Size2 padding = 0;              ///< At most half of `kernel`. Average pooling counts it as zeros.
};

/// On ties, the first maximum receives the gradient. An image may have at most 2^24 pixels.
Tensor max_pool2d(const Tensor& x, const PoolOptions& options = {});
Tensor max_pool1d(const Tensor& x, const PoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const PoolOptions& options = {});
Tensor avg_pool1d(const Tensor& x, const PoolOptions& options = {});

/// The windows are chosen so that the output has the spatial size `size`.
Tensor adaptive_max_pool2d(const Tensor& x, Size2 size);
Tensor adaptive_avg_pool2d(const Tensor& x, Size2 size);

}  // namespace luge

template <>
struct fmt::formatter<luge::Size2> : luge::detail::ToStringFormatter {};

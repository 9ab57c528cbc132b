// Memory layouts, shape checks and 1-D to 2-D conversions for convolution and pooling.
#pragma once

#include <algorithm>

#include <luge/ops/conv.hpp>
#include <luge/ops/shape.hpp>

namespace luge {

inline constexpr AxisOrder channels_last{{0, 2, 3, 1, 4, 5, 6, 7}};
inline constexpr AxisOrder batch_last{{2, 3, 1, 0, 4, 5, 6, 7}};
/// For a convolution weight: output channels innermost, as the GEMM microkernel reads them.
inline constexpr AxisOrder outputs_last{{2, 3, 1, 0, 4, 5, 6, 7}};

inline Shape to_shape(Size2 size) { return {size.height, size.width}; }

inline void require_image_batch(const char* op, const Tensor& x) {
  require(x.rank() == 4 && x.shape().product(1, 4) > 0, "{}: expected input [n, channels, height, width], got {}", op,
          x.shape());
}

inline void require_at_least(const char* op, const char* name, Size2 size, Index min_size) {
  constexpr Index max_size = Index{1} << 24;  // keeps products of sizes from overflowing
  require(std::min(size.height, size.width) >= min_size && std::max(size.height, size.width) <= max_size,
          "{}: {} must be from {} to {}, got {}", op, name, min_size, max_size, size);
}

/// Views a 1-D input or weight as an image of height 1, and the reverse. Neither copies, in any memory layout.
Tensor unsqueeze_height(const char* op, const Tensor& x);
Tensor squeeze_height(const Tensor& image);

/// Converts a 1-D option to its 2-D form, `{height, size}`.
inline Size2 expand_1d_option(const char* op, Size2 size, Index height) {
  require(size.height == size.width, "{}: expected a single size for a 1-D input, got {}", op, size);
  return {height, size.width};
}

}  // namespace luge

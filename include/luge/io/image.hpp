#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>
#include <luge/io/file.hpp>

namespace luge::io {

struct ImageOptions {
  /// The output size. A dimension that is not set keeps the image's own size.
  std::optional<Index> height{};
  std::optional<Index> width{};
  Index channels = 3;     ///< 3 for RGB, 1 for grayscale.
  double background = 1;  ///< The gray level behind transparent pixels: 1 is white.
};

/// Reads a PNG or a JPEG, detected by content, as float32 `[channels, height, width]` in [0, 1]. The Exif orientation
/// is applied.
Tensor read_image(const Path& path, const ImageOptions& options = {});

/// Writes `image` of shape `[1 or 3, height, width]` as an 8-bit PNG. Values are clamped to [0, 1].
void write_png(const Path& path, const Tensor& image);

}  // namespace luge::io

#pragma once

#include <string_view>

#include <luge/io/image.hpp>

namespace luge::io {

inline constexpr Index max_pixels = Index{1} << 28;

/// Throws if a field of `options` is out of range.
void check_image_options(const ImageOptions& options);

struct DecodedImage {
  /// uint8 `[height, width, channels, bytes]`: gray or RGB, then optional alpha, in one or two little-endian bytes.
  Tensor samples;
  /// The Exif orientation: 1 is upright, and 5 to 8 are stored transposed.
  int orientation = 1;
};

/// The size in `options` only permits decoding at a reduced scale; the result is not resized to it.
DecodedImage decode_image(std::string_view contents, const ImageOptions& options);

}  // namespace luge::io

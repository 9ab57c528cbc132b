#include <luge/io/image.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/shape.hpp>

#ifdef LUGE_HAS_IMAGES
#include <png.h>
#endif

namespace luge::io {

void write_png(const Path& path, const Tensor& image) {
  require(is_floating(image.dtype()) && image.rank() == 3 && (image.size(0) == 1 || image.size(0) == 3) &&
              image.numel() > 0 && image.numel() < Index{1} << 30,
          "{}: expected a floating-point image [1 or 3, height, width] with fewer than 2^30 elements, got {} {}",
          path.string(), image.dtype(), image.shape());
  require(all_finite(image), "{}: the image has values that are not finite", path.string());
#ifdef LUGE_HAS_IMAGES
  const Tensor pixels = contiguous(permute(cast(255 * clamp(detach(image), 0, 1) + 0.5, u8), {1, 2, 0}));
  png_image header{};
  header.version = PNG_IMAGE_VERSION;
  header.height = image.size(1);
  header.width = image.size(2);
  header.format = image.size(0) == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(header);
  std::string contents(size, '\0');
  const bool encoded =
      png_image_write_to_memory(&header, contents.data(), &size, 0, pixels.data<std::uint8_t>(), 0, nullptr) != 0;
  require(encoded, "{}: {}", path.string(), header.message);
  write_file(path, std::string_view(contents).substr(0, size));
#else
  fail("{}: this build of luge cannot write images: install libpng and libjpeg, and configure it with -Dimages=enabled",
       path.string());
#endif
}

}  // namespace luge::io

// libpng and libjpeg report errors through a callback that must not return, so the callbacks here throw.
#include "io/image/decode.hpp"

#include <cstdio>
#include <cstring>

#include "io/input.hpp"

#ifdef LUGE_HAS_IMAGES
#include <jpeglib.h>
#include <png.h>
// After jpeglib.h, whose settings it reads.
#include <jerror.h>
#endif

namespace luge::io {

#ifdef LUGE_HAS_IMAGES

namespace {

void check_image_size(Index height, Index width, Index max_encodable_pixels) {
  require(height * width <= max_pixels, "the image has {} x {} pixels, over the limit of {}", width, height,
          max_pixels);
  require(height * width <= max_encodable_pixels, "the image is damaged: the file is too small for {} x {} pixels",
          width, height);
}

std::vector<std::uint8_t*> get_row_pointers(Tensor& samples) {
  std::vector<std::uint8_t*> rows(samples.size(0));
  std::uint8_t* first = samples.mutable_data<std::uint8_t>();
  for (Index row = 0; row < samples.size(0); ++row) rows[row] = first + row * samples.shape().product(1, 4);
  return rows;
}

constexpr std::string_view exif_prefix("Exif\0\0", 6);

// Exif is a TIFF file: a byte order, the offset of a directory, and in it 12 bytes per tag.
std::optional<int> parse_exif_orientation(std::string_view tiff) {
  if (tiff.starts_with(exif_prefix)) tiff.remove_prefix(exif_prefix.size());
  const auto read_integer = [&](std::size_t offset, std::size_t byte_count) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < byte_count && offset + byte_count <= tiff.size(); ++i)
      value = value << 8 | static_cast<std::uint8_t>(tiff[offset + (tiff[0] == 'M' ? i : byte_count - 1 - i)]);
    return value;
  };
  constexpr std::size_t orientation_tag = 0x112, long_type = 4;
  const std::size_t directory = read_integer(4, 4);
  for (std::size_t tag = 0; tag < read_integer(directory, 2); ++tag) {
    const std::size_t offset = directory + 2 + 12 * tag;
    const std::size_t value = read_integer(offset + 8, read_integer(offset + 2, 2) == long_type ? 4 : 2);
    if (read_integer(offset, 2) == orientation_tag && value >= 1 && value <= 8) return static_cast<int>(value);
  }
  return std::nullopt;
}

DecodedImage decode_png(std::string_view contents) {
  struct Reader {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* text) { fail("the PNG is damaged: {}", text); },
        [](png_structp, const char*) {});
    png_infop info = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  } reader;
  auto& [png, info] = reader;
  require(info != nullptr, "out of memory");
  const Index max_decompressed_bits = 8 * max_deflate_ratio * std::ssize(contents);
  png_set_read_fn(png, &contents, [](png_structp self, png_bytep destination, std::size_t count) {
    auto& remaining = *static_cast<std::string_view*>(png_get_io_ptr(self));
    require(count <= remaining.size(), "the PNG is truncated");
    std::memcpy(destination, remaining.data(), count);
    remaining.remove_prefix(count);
  });
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);  // all except pixel data and tRNS
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
  png_read_info(png, info);
  const Index height = png_get_image_height(png, info);
  const Index width = png_get_image_width(png, info);
  check_image_size(height, width, max_decompressed_bits / png_get_bit_depth(png, info) / png_get_channels(png, info));

  png_set_expand(png);
  png_set_swap(png);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  Tensor samples = Tensor::empty({height, width, png_get_channels(png, info), png_get_bit_depth(png, info) / 8}, u8);
  png_read_image(png, get_row_pointers(samples).data());
  png_read_end(png, info);  // eXIf may follow the pixels
  png_unknown_chunkp exif = nullptr;
  if (png_get_unknown_chunks(png, info, &exif) == 0) return {samples};
  return {samples, parse_exif_orientation({reinterpret_cast<const char*>(exif->data), exif->size}).value_or(1)};
}

int find_jpeg_orientation(const jpeg_marker_struct* marker) {
  for (; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (!data.starts_with(exif_prefix)) continue;
    if (const auto orientation = parse_exif_orientation(data)) return *orientation;
  }
  return 1;
}

[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  std::array<char, JMSG_LENGTH_MAX> text{};
  jpeg->err->format_message(jpeg, text.data());
  fail("the JPEG is damaged or of an unsupported type: {}", text.data());
}

// Whether the bytes that libjpeg has just skipped before a marker are padding: zeros, or a long run of one value.
// Any others may be the rest of a corrupt scan that the decoder finished too early.
bool is_padding_skipped(j_decompress_ptr jpeg) {
  const std::string_view contents = *static_cast<const std::string_view*>(jpeg->client_data);
  const std::size_t end = contents.size() - jpeg->src->bytes_in_buffer;
  const std::size_t count = jpeg->err->msg_parm.i[0];
  if (end > contents.size() || count == 0 || count > end) return false;
  const std::string_view skipped = contents.substr(end - count, count);
  return skipped.find_first_not_of(count < 8 ? '\0' : skipped[0]) == std::string_view::npos;
}

// On missing or corrupt data, libjpeg only warns and synthesizes pixels. The listed warnings affect no pixel.
void handle_jpeg_message(j_common_ptr jpeg, int level) {
  const int code = jpeg->err->msg_code;
  auto* const decoder = reinterpret_cast<j_decompress_ptr>(jpeg);
  const bool is_harmless =
      code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL || code == JWRN_ADOBE_XFORM ||
      (code == JWRN_EXTRANEOUS_DATA && (decoder->input_scan_number == 0 || is_padding_skipped(decoder)));
  if (level < 0 && !is_harmless) throw_jpeg_error(jpeg);
}

DecodedImage decode_jpeg(std::string_view contents, const ImageOptions& options) {
  jpeg_error_mgr error_manager{};
  struct Reader : jpeg_decompress_struct {
    ~Reader() { jpeg_destroy_decompress(this); }
  } jpeg{};
  jpeg.err = jpeg_std_error(&error_manager);
  error_manager.error_exit = throw_jpeg_error;
  error_manager.emit_message = handle_jpeg_message;
  jpeg_create_decompress(&jpeg);
  jpeg.client_data = &contents;
  jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(contents.data()), contents.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  check_image_size(jpeg.image_height, jpeg.image_width, 8 * 64 * std::ssize(contents));  // at least 1 bit per 8x8 block

  const int orientation = find_jpeg_orientation(jpeg.marker_list);
  const Index height = orientation < 5 ? jpeg.image_height : jpeg.image_width;
  const Index width = orientation < 5 ? jpeg.image_width : jpeg.image_height;
  // Decoding at scale 1/2, 1/4 or 1/8 is much faster. At least twice the requested size is kept.
  const Index downscale_factor =
      std::min(height / options.height.value_or(height), width / options.width.value_or(width));
  jpeg.scale_denom = downscale_factor >= 16 ? 8 : downscale_factor >= 8 ? 4 : downscale_factor >= 4 ? 2 : 1;
  jpeg_start_decompress(&jpeg);
  Tensor samples = Tensor::empty({jpeg.output_height, jpeg.output_width, jpeg.output_components, 1}, u8);
  std::vector<std::uint8_t*> rows = get_row_pointers(samples);
  while (jpeg.output_scanline < jpeg.output_height)
    jpeg_read_scanlines(&jpeg, &rows[jpeg.output_scanline], jpeg.output_height - jpeg.output_scanline);
  jpeg_finish_decompress(&jpeg);

  if (jpeg.out_color_space == JCS_CMYK) {  // stored inverted (Adobe convention); convert to opaque RGBA
    for (std::uint8_t* pixel = rows[0]; pixel != rows[0] + samples.numel(); pixel += 4) {
      for (int channel = 0; channel < 3; ++channel) pixel[channel] = (pixel[channel] * pixel[3] + 127) / 255;
      pixel[3] = 255;
    }
  }
  return {samples, orientation};
}

}  // namespace

DecodedImage decode_image(std::string_view contents, const ImageOptions& options) {
  if (contents.starts_with("\x89PNG")) return decode_png(contents);
  require(contents.starts_with("\xFF\xD8"), "this is not a PNG or a JPEG{}",
          describe_file_type(contents.data(), contents.size()));
  return decode_jpeg(contents, options);
}

#else

DecodedImage decode_image(std::string_view /*contents*/, const ImageOptions& /*options*/) {
  fail("this build of luge cannot read images: install libpng and libjpeg, and configure it with -Dimages=enabled");
}

#endif

}  // namespace luge::io

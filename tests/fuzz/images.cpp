// PNG and JPEG: header validation, Exif, and resampling.
#include <zlib.h>

#include "fuzz.hpp"

namespace {

// A chunk is a length, a type, the data, and a CRC of the last two, which would otherwise reject every mutation.
std::string recompute_png_checksums(std::string file) {
  for (std::size_t offset = 8; file.starts_with("\x89PNG") && offset + 12 <= file.size();) {
    std::size_t length = 0;
    for (int i = 0; i < 4; ++i) length = length << 8 | static_cast<std::uint8_t>(file[offset++]);
    if (offset + length + 8 > file.size()) break;
    const auto checksum = crc32_z(0, reinterpret_cast<const Bytef*>(&file[offset]), length + 4);
    offset += length + 4;
    for (int shift = 24; shift >= 0; shift -= 8) file[offset++] = static_cast<char>(checksum >> shift);
  }
  return file;
}

}  // namespace

std::vector<std::string> make_seeds() {
  std::vector<std::string> inputs;
  for (const Index channels : {1, 3})
    inputs.push_back('\0' + capture_file_bytes([&](const Path& path) { io::write_png(path, rand({channels, 3, 5})); }));
  for (const char* name : {"alpha.png", "deep.png", "grey_alpha.png", "one_bit.png", "palette.png", "blocks_1.jpg",
                           "blocks_6.jpg", "blocks_cmyk.jpg", "blocks_progressive.jpg"})
    inputs.push_back('\x5A' + read_fixture(Path("images") / name));
  return inputs;
}

void read_input(std::string_view input) {
  const unsigned choice = consume_choice(input);
  io::ImageOptions options{.channels = choice % 2 == 0 ? 3 : 1};
  if (const unsigned height = choice / 2 % 8; height > 0) options.height = height * height;
  if (const unsigned width = choice / 16; width > 0) options.width = width;
  const Tensor image = io::read_image(write_input_file(recompute_png_checksums(std::string(input))), options);
  check_invariant(image.shape() == Shape{options.channels, options.height.value_or(image.size(1)),
                                         options.width.value_or(image.size(2))},
                  "an image has the requested size");
  check_invariant(min(image).item() >= 0 && max(image).item() <= 1, "pixels are in 0..1");
}

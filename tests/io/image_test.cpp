// The images and their expected arrays were written by Pillow: see tests/outside/data_files.py.
#include "support/files.hpp"

#ifdef LUGE_HAS_IMAGES

namespace {

Path get_image_path(std::string_view name) { return get_fixture_path(fmt::format("images/{}", name)); }

// Returns an RGB image of one row and two pixels.
Tensor make_pixel_pair(std::initializer_list<float> left, std::initializer_list<float> right) {
  return stack({tensor({3, 1}, left), tensor({3, 1}, right)}, 2);
}

std::string encode_big_endian(std::uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

// A PNG chunk with little-endian Exif data that has only the Orientation tag.
std::string make_exif_chunk(char orientation) {
  using namespace std::string_literals;
  const std::string chunk = "eXIfII*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + std::string(7, '\0');
  return encode_big_endian(chunk.size() - 4) + chunk +
         encode_big_endian(crc32(0, reinterpret_cast<const Bytef*>(chunk.data()), chunk.size()));
}

}  // namespace

TEST_CASE("read_image: decodes each PNG color type, compositing transparent pixels over the background") {
  CHECK(is_close(io::read_image(get_image_path("one_bit.png")), make_pixel_pair({0, 0, 0}, {1, 1, 1})));
  CHECK(is_close(io::read_image(get_image_path("grey.png")), make_pixel_pair({0.2, 0.2, 0.2}, {0.6, 0.6, 0.6})));
  CHECK(is_close(io::read_image(get_image_path("grey_alpha.png")), make_pixel_pair({0.2, 0.2, 0.2}, {0.8, 0.8, 0.8})));
  CHECK(is_close(io::read_image(get_image_path("palette.png")), make_pixel_pair({1, 0.2, 0}, {1, 1, 1})));
  CHECK(is_close(io::read_image(get_image_path("alpha.png")), make_pixel_pair({1, 0.2, 0}, {0.8, 0.8, 1})));
  CHECK(is_close(io::read_image(get_image_path("alpha.png"), {.background = 0}),
                 make_pixel_pair({1, 0.2, 0}, {0, 0, 0.2})));
  CHECK(is_close(65535 * io::read_image(get_image_path("deep.png"), {.channels = 1}),
                 tensor<float>({1, 1, 2}, {1, 40000})));
  CHECK(
      is_close(io::read_image(get_image_path("palette.png"), {.channels = 1}), tensor<float>({1, 1, 2}, {0.4164, 1})));
}

TEST_CASE("read_image: resizing matches Pillow's bilinear filter") {
  for (const char* name : {"shrunk.npy", "stretched.npy"}) {
    const Tensor expected = io::read_npy(get_image_path(name));
    CHECK(is_close(io::read_image(get_image_path("noise.png"), {expected.size(1), expected.size(2)}), expected));
  }
  CHECK_THROWS_ERROR(io::read_image(get_image_path("noise.png"), {.height = 0}), "height");
  CHECK_THROWS_ERROR(io::read_image(get_image_path("noise.png"), {.channels = 2}), "channels");
}

TEST_CASE("read_image: applies each of a JPEG's eight Exif orientations") {
  // Uniform 16 x 16 blocks, which JPEG preserves to within a few levels. Their centers are free of edge artifacts.
  const auto get_block_centers = [](const Tensor& x) { return slice(slice(x, 1, 8, 32, 16), 2, 8, 48, 16); };
  const Tensor expected = io::read_npy(get_image_path("blocks.npy"));
  for (const char* name : {"1", "2", "3", "4", "5", "6", "7", "8", "progressive", "cmyk"}) {
    INFO(name);
    const Path path = get_image_path(fmt::format("blocks_{}.jpg", name));
    CHECK(is_close(get_block_centers(io::read_image(path)), expected, 3.0 / 255));
    CHECK(io::read_image(path, {.height = 2, .width = 5}).shape() == Shape{3, 2, 5});
  }
}

TEST_CASE("read_image: a PNG's Exif orientation applies, before or after the pixels") {
  const TemporaryDirectory directory;
  io::write_png(directory / "x.png", tensor<float>({1, 2, 3}, {0, 1, 2, 3, 4, 5}) / 255);
  const std::string png = io::read_file(directory / "x.png");
  // The definitions of orientations 1 to 8 in Exif 2.3, applied to those pixels.
  const std::vector<std::vector<float>> expected{{0, 1, 2, 3, 4, 5}, {2, 1, 0, 5, 4, 3}, {5, 4, 3, 2, 1, 0},
                                                 {3, 4, 5, 0, 1, 2}, {0, 3, 1, 4, 2, 5}, {3, 0, 4, 1, 5, 2},
                                                 {5, 2, 4, 1, 3, 0}, {2, 5, 1, 4, 0, 3}};
  for (char orientation = 1; orientation <= 8; ++orientation) {
    for (const char* next_chunk : {"IDAT", "IEND"}) {
      const TemporaryFile file(std::string(png).insert(png.find(next_chunk) - 4, make_exif_chunk(orientation)),
                               "x.png");
      const Shape shape = orientation < 5 ? Shape{1, 2, 3} : Shape{1, 3, 2};
      CHECK(is_close(255 * io::read_image(file.path, {.channels = 1}), tensor(shape, expected[orientation - 1])));
    }
  }
}

TEST_CASE("read_image: padding after a JPEG scan is skipped, and other extraneous bytes are an error") {
  for (const char* name : {"blocks_1.jpg", "blocks_progressive.jpg"}) {
    const std::string jpeg = io::read_file(get_image_path(name));
    const auto read_with = [&](std::size_t offset, const std::string& bytes) {
      return io::read_image(TemporaryFile(std::string(jpeg).insert(offset, bytes), "x.jpg").path);
    };
    const Tensor expected = io::read_image(get_image_path(name));
    for (const std::size_t offset : {jpeg.size() - 2, jpeg.rfind("\xFF\xC4")}) {
      for (const int size : {1, 7, 9, 5000})
        CHECK(is_bitwise_equal(read_with(offset, std::string(size, '\0')), expected));
      CHECK(is_bitwise_equal(read_with(offset, std::string(100, ' ')), expected));
    }
    CHECK_THROWS_ERROR(read_with(jpeg.size() - 2, "the rest of a scan that ended too early"), "extraneous");
  }
}

TEST_CASE("read_image: a damaged image is an error that names the file") {
  const TemporaryDirectory directory;
  for (const char* name : {"alpha.png", "blocks_1.jpg", "blocks_progressive.jpg"}) {
    const std::string contents = io::read_file(get_image_path(name));
    for (std::size_t size = 0; size < contents.size(); ++size)
      CHECK_THROWS_ERROR(io::read_image(write_test_file(directory / name, contents.substr(0, size))), name);
  }
  const std::string png = io::read_file(get_image_path("alpha.png"));
  for (std::size_t offset = 0; offset < png.size() - 4; ++offset) {
    std::string damaged = png;
    damaged[offset] ^= 1;
    CHECK_THROWS_ERROR(io::read_image(write_test_file(directory / "x.png", damaged)), "x.png");
  }
  CHECK_THROWS_ERROR(io::read_image(TemporaryFile("<html>", "x.jpg").path), "not a PNG or a JPEG", "web page");

  const std::string jpeg = io::read_file(get_image_path("blocks_1.jpg"));
  const auto make_jpeg_with_size = [&](const char* size) {
    return TemporaryFile(std::string(jpeg).replace(jpeg.find("\xFF\xC0") + 5, 4, size), "x.jpg");
  };
  CHECK_THROWS_ERROR(io::read_image(make_jpeg_with_size("\x20\x01\x20\x01").path), "too small for 8193 x 8193");
  CHECK_THROWS_ERROR(io::read_image(make_jpeg_with_size("\xF0\x01\xF0\x01").path), "limit");
}

#else

TEST_CASE("read_image: a build without libpng and libjpeg names the missing dependency") {
  CHECK_THROWS_ERROR(io::read_image(get_fixture_path("images/grey.png")), "libpng");
}

#endif

// The fixtures were written by NumPy: see tests/outside/data_files.py.
#include <cmath>

#include "support/files.hpp"

using namespace std::string_literals;

namespace {

Tensor read_npy_bytes(std::string_view dict, std::string_view elements = "") {
  return io::read_npy(TemporaryFile(make_npy_file(dict, elements), "x.npy").path);
}

Tensor make_arange_array() { return reshape(arange(24, f32), {2, 3, 4}); }

}  // namespace

TEST_CASE("read_npy: reads each format version, and write_npy matches NumPy byte for byte") {
  for (const int version : {1, 2, 3})
    CHECK(is_bitwise_equal(io::read_npy(get_fixture_path(fmt::format("numpy/version{}.npy", version))),
                           make_arange_array()));
  const TemporaryDirectory directory;
  io::write_npy(directory / "x.npy", transpose(contiguous(transpose(make_arange_array()))));
  CHECK(io::read_file(directory / "x.npy") == io::read_file(get_fixture_path("numpy/version1.npy")));
}

TEST_CASE("write_npy: writes the logical values for any dtype and layout") {
  const TemporaryDirectory directory;
  for (const DType dtype : {f32, f64, i64, u8, boolean}) {
    const Tensor x = cast(make_arange_array(), dtype);
    for (const Tensor& view : {permute(x, {2, 0, 1}), slice(x, 0, 1), flatten(x), slice(x, 1, 3), full({}, 1, dtype)}) {
      io::write_npy(directory / "x.npy", view);
      CHECK(is_bitwise_equal(io::read_npy(directory / "x.npy"), view));
    }
  }
}

TEST_CASE("read_npy: parses a header with any key order and whitespace") {
  const Tensor x = read_npy_bytes(R"({"shape":(2L,2L),"fortran_order":True,"descr":">i2"})", "\0\1\0\2\0\3\xff\xfc"s);
  CHECK(is_bitwise_equal(x, tensor<Index>({2, 2}, {1, 3, 2, -4})));
}

TEST_CASE("read_npy: decodes subnormal, maximum and non-finite float16 values") {
  const Tensor x =
      read_npy_bytes("{'descr': '>f2', 'fortran_order': False, 'shape': (5,)}", "\0\1\x7b\xff\xfc\0\x7e\0\xb8\0"s);
  CHECK(x.values<float>()[0] == 0x1p-24F);
  CHECK(is_close(slice(x, 0, 1), tensor<float>({4}, {65504, -INFINITY, NAN, -0.5}), 0));
}

TEST_CASE("read_npy: rejects unsupported dtypes, invalid shapes and truncated files") {
  const auto make_dict = [](std::string_view type, std::string_view shape) {
    return fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", type, shape);
  };
  CHECK_THROWS_ERROR(io::read_npy(get_fixture_path("numpy/objects.npy")), "objects.npy", "Python objects");
  for (const char* type : {"'<c8'", "'<U3'", "'<f16'", "'<M8[ns]'", "'<i3'", "''"})
    CHECK_THROWS_ERROR(read_npy_bytes(make_dict(type, "(0,)")), "not supported");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("[('a', '<f4')]", "(0,)")), "structured");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'<u8'", "()"), std::string(8, '\xff')), "18446744073709551615", "int64");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'|u1'", "(-1,)")), "negative");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'|u1'", "(1,1,1,1,1,1,1,1,1)"), "x"), "8 axes");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'|u1'", "(4294967296, 4294967296)")), "too large");
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'|u1'", "(1,)"), "xy"), "more than");
  CHECK_THROWS_ERROR(read_npy_bytes("{'descr': '|u1', 'shape': ()}", "x"), "lacks");
  CHECK_THROWS_ERROR(io::read_npy(TemporaryFile("\x93NUMPY\2\0\xff\xff\xff\x7f"s).path), "limit");

  const std::size_t allocations = memory_stats().system_allocations;
  CHECK_THROWS_ERROR(read_npy_bytes(make_dict("'<f4'", "(1000000000,)"), "four"), "x.npy", "truncated");
  CHECK(memory_stats().system_allocations == allocations);
  const std::string contents = io::read_file(get_fixture_path("numpy/version1.npy"));
  for (std::size_t size = 0; size < contents.size(); ++size)
    CHECK_THROWS_ERROR(io::read_npy(TemporaryFile(contents.substr(0, size), "x.npy").path), "x.npy");
}

TEST_CASE("read_idx: reads each of the six element types") {
  const auto read_idx_pair = [](char type, const std::string& elements) {
    return io::read_idx(TemporaryFile("\0\0"s + type + "\1\0\0\0\2"s + elements, "x.idx", type % 2 == 0).path);
  };
  CHECK(is_bitwise_equal(read_idx_pair(8, "\1\xff"), tensor<std::uint8_t>({2}, {1, 255})));
  CHECK(is_bitwise_equal(read_idx_pair(9, "\1\xff"), make_labels({1, -1})));
  CHECK(is_bitwise_equal(read_idx_pair(11, "\1\2\xff\xfe"), make_labels({258, -2})));
  CHECK(is_bitwise_equal(read_idx_pair(12, "\1\0\0\2\xff\xff\xff\xfd"s), make_labels({16777218, -3})));
  CHECK(is_bitwise_equal(read_idx_pair(13, "\x3f\xc0\0\0\xc0\0\0\0"s), tensor<float>({2}, {1.5, -2})));
  CHECK(is_bitwise_equal(read_idx_pair(14, "\x3f\xf8\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s), make_doubles({2}, {1.5, -2})));
  CHECK_THROWS_ERROR(read_idx_pair(10, "xx"), "not an IDX file");
  CHECK_THROWS_ERROR(read_idx_pair(13, "four"), "truncated");
}

#ifdef LUGE_HAS_ZIP

TEST_CASE("read_npz: matches NumPy for every dtype, byte order and layout") {
  const io::NamedArrays arrays = io::read_npz(get_fixture_path("numpy/all_types.npz"));
  CHECK(arrays.size() == 12 * 2 * 2);
  for (const auto& [name, values] : arrays) {
    INFO(name);
    const DType dtype = name.starts_with("b1")   ? boolean
                        : name.starts_with("u1") ? u8
                        : name.starts_with("f8") ? f64
                        : name.starts_with("f")  ? f32
                                                 : i64;
    CHECK(is_bitwise_equal(values, cast(name[0] == 'u' ? make_arange_array() : make_arange_array() - 5, dtype)));
  }
}

TEST_CASE("write_npz: arrays round-trip, and read_npz detects any corruption of them") {
  const TemporaryDirectory directory;
  const Path path = directory / "x.npz";
  io::write_npz(path, {});
  CHECK(io::read_npz(path).empty());
  for (const bool compressed : {false, true}) {
    io::write_npz(path, {{"x", transpose(make_arange_array())}, {"größe/y", zeros({0, 2}, i64)}},
                  {.compressed = compressed});
    CHECK(is_bitwise_equal(io::read_npz(path).at("größe/y"), zeros({0, 2}, i64)));
    CHECK(is_bitwise_equal(io::read_npz(path, "x"), transpose(make_arange_array())));
    CHECK_THROWS_ERROR(io::read_npz(path, "z"), "x.npz", "no array named \"z\"");

    const std::string contents = io::read_file(path);
    for (std::size_t offset = 0; offset < contents.size(); ++offset) {
      std::string damaged = contents;
      damaged[offset] ^= 0x10;
      try {
        CHECK(is_bitwise_equal(io::read_npz(write_test_file(path, damaged), "x"), transpose(make_arange_array())));
      } catch (const Error& error) {
        CHECK(std::string_view(error.what()).starts_with(path.string()));
      }
    }
    CHECK_THROWS_ERROR(io::read_npz(write_test_file(path, contents.substr(0, contents.size() - 1))),
                       "not a complete .npz");
  }
}

#else

TEST_CASE("read_npz: a build without libzip names the missing dependency") {
  CHECK_THROWS_ERROR(io::read_npz(get_fixture_path("numpy/all_types.npz")), "libzip");
}

#endif

// .npy files, read and mapped; .npz archives; IDX files, directly and as MNIST; CIFAR-10.
#include <zlib.h>

#include "fuzz.hpp"

namespace {

enum Format : char { npy, npz, idx, mnist, cifar, format_count };

std::string compress_gzip(const std::string& bytes) {
  return capture_file_bytes([&](const Path& path) {
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
  });
}

Batch load_first_and_last(const Dataset& samples) {
  require(samples.size() > 0, "there are no samples");
  return samples.batch(std::array{Index{0}, samples.size() - 1});
}

void read_npy(const Path& path) {
  Batch mapped;
  const bool is_mappable = try_run([&] { mapped = load_first_and_last(data::MappedNpy(path, {}, f64)); });
  const Tensor values = io::read_npy(path);
  if (is_mappable) {
    const Tensor rows = cast(stack({select(values, 0, 0), select(values, 0, -1)}), f64);
    check_invariant(is_bitwise_equal(mapped.input, rows), "MappedNpy returns the same rows as read_npy");
  }
  io::write_npy("output", values);
  check_invariant(is_bitwise_equal(io::read_npy("output"), values),
                  "an array round-trips through write_npy and read_npy");
}

void read_mnist(std::string_view input) {
  const std::size_t label_bytes = std::min<std::size_t>(consume_choice(input), input.size());
  for (const char* part : {"train", "t10k"}) {
    write_input_file(input.substr(0, label_bytes), fmt::format("{}-labels-idx1-ubyte", part));
    write_input_file(input.substr(label_bytes), fmt::format("{}-images-idx3-ubyte", part));
  }
  load_first_and_last(data::mnist(".").train);
}

void read_cifar(std::string_view input) {
  for (int part = 1; part <= 5; ++part) write_input_file(input, fmt::format("data_batch_{}.bin", part));
  write_input_file(input, "test_batch.bin");
  load_first_and_last(data::cifar10(".").train);
}

}  // namespace

std::vector<std::string> make_seeds() {
  using namespace std::string_literals;
  std::vector<std::string> inputs;
  const auto add = [&](Format format, const std::string& bytes) { inputs.push_back(char{format} + bytes); };
  io::NamedArrays arrays;
  for (const auto& [name, value] : make_sample_tensors()) {
    arrays[name] = value;
    const std::string file = capture_file_bytes([&](const Path& path) { io::write_npy(path, value); });
    add(npy, file);
    add(npy, compress_gzip(file));
  }
  add(npy, read_fixture("numpy/version3.npy"));
  add(npy, "\x93NUMPY\1\0\x35\0{'descr':'>i2','fortran_order':True,'shape':(2,3),} \nabcdefghijkl"s);
  for (const bool compressed : {false, true})
    add(npz, capture_file_bytes([&](const Path& path) { io::write_npz(path, arrays, {.compressed = compressed}); }));
  const std::string labels = "\0\0\x08\1\0\0\0\2\3\4"s, images = "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\2wxyz"s;
  for (const std::string& file : {images, compress_gzip(images), "\0\0\x0D\1\0\0\0\1wxyz"s}) add(idx, file);
  add(mnist, static_cast<char>(labels.size()) + labels + images);
  add(cifar, std::string(1 + 3 * 32 * 32, '\7'));
  return inputs;
}

void read_input(std::string_view input) {
  const unsigned format = consume_choice(input) % format_count;
  if (format == npy) read_npy(write_input_file(input));
  if (format == npz) io::read_npz(write_input_file(input));
  if (format == idx) io::read_idx(write_input_file(input));
  if (format == mnist) read_mnist(input);
  if (format == cifar) read_cifar(input);
}

#include "support/files.hpp"

namespace {

// Two images of 1 x 3 pixels, and their labels.
const std::string image_bytes(
    "\0\0\x08\x03"
    "\0\0\0\x02"
    "\0\0\0\x01"
    "\0\0\0\x03"
    "\x00\x33\xff"
    "\x66\x99\xcc",
    22);
const std::string label_bytes(
    "\0\0\x08\x01"
    "\0\0\0\x02"
    "\x07\x01",
    10);

void write_mnist_files(const TemporaryDirectory& directory, char separator, std::string_view extension, bool gzipped) {
  for (const char* part : {"train", "t10k"}) {
    write_test_file(directory / fmt::format("{}-images{}idx3-ubyte{}", part, separator, extension), image_bytes,
                    gzipped);
    write_test_file(directory / fmt::format("{}-labels{}idx1-ubyte{}", part, separator, extension), label_bytes,
                    gzipped);
  }
}

std::string compress_gzip(std::string_view bytes) { return io::read_file(TemporaryFile(bytes, "x.gz", true).path); }

}  // namespace

TEST_CASE("InputFile: gzip members are joined across zero padding, and any other trailing byte is an error") {
  const std::string npy = make_npy_file("{'descr': '|u1', 'fortran_order': False, 'shape': (3,)}", "abc");
  using Reader = Tensor (*)(const Path&);
  for (const auto& [bytes, read] : {std::pair<std::string, Reader>(image_bytes, io::read_idx), {npy, io::read_npy}}) {
    const auto read_bytes = [&](const std::string& file) { return read(TemporaryFile(file, "x.gz").path); };
    const Tensor expected = read_bytes(bytes);
    for (const int padding_size : {0, 1, 300'000}) {
      const std::string padding(padding_size, '\0');
      const std::string complete_file = compress_gzip(bytes) + padding;
      CHECK(is_bitwise_equal(read_bytes(fmt::format("{1}{0}{2}{3}{0}", padding, compress_gzip(bytes.substr(0, 9)),
                                                    compress_gzip(""), compress_gzip(bytes.substr(9)))),
                             expected));
      CHECK_THROWS_ERROR(read_bytes(complete_file + "more"), "x.gz", "followed by other data");
      CHECK_THROWS_ERROR(read_bytes(complete_file + "\x1F"), "x.gz", "truncated");
      CHECK_THROWS_ERROR(read_bytes(complete_file + "\x1F\x8A"), "x.gz", "damaged");
      CHECK_THROWS_ERROR(read_bytes(complete_file + compress_gzip("more")), "x.gz", "holds more");
    }
  }
}

TEST_CASE("mnist: reads each file name variant, and detects gzip regardless of the extension") {
  for (const char separator : {'-', '.'}) {
    for (const char* extension : {"", ".gz"}) {
      for (const bool gzipped : {false, true}) {
        const TemporaryDirectory directory;
        write_mnist_files(directory, separator, extension, gzipped);
        const auto [train, test] = data::mnist(directory.path());
        const Batch batch = train.batch(std::vector<Index>{1, 0});
        CHECK(is_bitwise_equal(batch.input, tensor<float>({2, 1, 1, 3}, {0.4, 0.6, 0.8, 0, 0.2, 1})));
        CHECK(is_bitwise_equal(batch.target, make_labels({1, 7})));
        CHECK(test.size() == 2);
      }
    }
  }
}

TEST_CASE("mnist: the error for a missing, wrong-format or truncated file names it") {
  const TemporaryDirectory directory;
  CHECK_THROWS_ERROR(data::mnist(directory / "absent"), "absent", "no such directory");
  CHECK_THROWS_ERROR(data::mnist(directory.path()), "train-images-idx3-ubyte");

  write_mnist_files(directory, '-', ".gz", true);
  const Path path = directory / "t10k-images-idx3-ubyte.gz";
  const std::string gzipped = io::read_file(path);
  for (std::size_t size = 0; size < gzipped.size(); ++size) {
    io::write_file(path, gzipped.substr(0, size));
    CHECK_THROWS_ERROR(data::mnist(directory.path()), "t10k-images-idx3-ubyte.gz");
  }
  write_test_file(path, "<!DOCTYPE html><html>404</html>", false);
  CHECK_THROWS_ERROR(data::mnist(directory.path()), "t10k-images", "not an IDX file", "web page");
  write_test_file(path, image_bytes.substr(0, 20), true);
  CHECK_THROWS_ERROR(data::mnist(directory.path()), "truncated");
  write_test_file(path, image_bytes.substr(0, 4) + "\x7f" + image_bytes.substr(5), false);
  CHECK_THROWS_ERROR(data::mnist(directory.path()), "truncated", "2130706434");
  write_test_file(path, label_bytes, true);
  CHECK_THROWS_ERROR(data::mnist(directory.path()), "expected images");
}

TEST_CASE("cifar10: records are decoded as RGB planes, in file order") {
  const TemporaryDirectory directory;
  const auto make_record = [](char label) {
    return label + std::string(1024, '\xff') + std::string(1024, '\x33') + std::string(1023, '\0') + '\x66';
  };
  for (char part = 1; part <= 5; ++part)
    write_test_file(directory / fmt::format("cifar-10-batches-bin/data_batch_{:d}.bin", part),
                    make_record(part) + make_record(9));
  const Path test_file = write_test_file(directory / "cifar-10-batches-bin/test_batch.bin", make_record(7));
  const auto [train, test] = data::cifar10(directory.path());
  CHECK(is_bitwise_equal(train.labels(), make_labels({1, 9, 2, 9, 3, 9, 4, 9, 5, 9})));
  const Tensor image = test.batch(std::vector<Index>{0}).input;
  CHECK(image.shape() == Shape{1, 3, 32, 32});
  CHECK(is_bitwise_equal(slice(flatten(image, 2), 2, 1022), tensor<float>({1, 3, 2}, {1, 1, 0.2, 0.2, 0, 0.4})));

  write_test_file(test_file, make_record(7).substr(1));
  CHECK_THROWS_ERROR(data::cifar10(directory.path()), "test_batch.bin", "not a complete CIFAR-10");
  write_test_file(test_file, make_record(7) + make_record(10));
  CHECK_THROWS_ERROR(data::cifar10(directory.path()), "test_batch.bin", "record 2 has label 10");
}

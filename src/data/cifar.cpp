// The format: each record is a label byte, then the red, green and blue planes of a 32 x 32 image.
#include <luge/data/cifar.hpp>

#include "io/input.hpp"

namespace luge::data {
namespace {

constexpr Index image_bytes = Index{3} * 32 * 32;

Index count_records(const Path& path) {
  const Index bytes = io::file_size(path);
  require(bytes > 0 && bytes % (1 + image_bytes) == 0,
          "{}: this is not a complete CIFAR-10 binary file: its size of {} bytes is not a multiple of {}",
          path.string(), bytes, 1 + image_bytes);
  return bytes / (1 + image_bytes);
}

Images read_dataset(const Path& directory, std::initializer_list<std::string_view> file_names) {
  Index record_count = 0;
  for (const std::string_view name : file_names) record_count += count_records(directory / name);
  Tensor pixels = Tensor::empty({record_count, 3, 32, 32}, u8);
  std::uint8_t* destination = pixels.mutable_data<std::uint8_t>();
  std::vector<Index> labels;
  for (const std::string_view name : file_names) {
    const Path path = directory / name;
    io::InputFile file(path);
    Index record_number = 1;
    for (std::uint8_t label = 0; file.read(&label, 1) == 1; ++record_number, destination += image_bytes) {
      require(label < 10, "{}: this is not a CIFAR-10 binary file: record {} has label {}", path.string(),
              record_number, label);
      require(std::ssize(labels) < record_count && file.read(destination, image_bytes) == image_bytes,
              "{}: the file changed while it was read", path.string());
      labels.push_back(label);
    }
  }
  return {pixels, tensor({record_count}, labels)};
}

}  // namespace

TrainAndTest<Images> cifar10(const Path& directory) {
  std::error_code ignored;
  if (const Path subdirectory = directory / "cifar-10-batches-bin"; is_directory(subdirectory, ignored))
    return cifar10(subdirectory);
  require(exists(directory / "data_batch_1.bin", ignored) || !exists(directory / "data_batch_1", ignored),
          "{}: this is CIFAR-10's Python version, which is pickled. Download the binary version", directory.string());
  return {read_dataset(directory, {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                                   "data_batch_5.bin"}),
          read_dataset(directory, {"test_batch.bin"})};
}

}  // namespace luge::data

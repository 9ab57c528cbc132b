#include <luge/data/mnist.hpp>
#include <luge/io/idx.hpp>
#include <luge/ops/shape.hpp>

namespace luge::data {
namespace {

Tensor read_array(const Path& directory, std::string_view split_name, std::string_view kind, int rank) {
  for (const char separator : {'-', '.'}) {
    for (const char* extension : {"", ".gz"}) {
      const Path path = directory / fmt::format("{}-{}{}idx{}-ubyte{}", split_name, kind, separator, rank, extension);
      if (std::error_code ignored; !is_regular_file(path, ignored)) continue;
      Tensor values = io::read_idx(path);
      require(values.rank() == rank, "{}: expected {} with {} axes, got shape {}", path.string(), kind, rank,
              values.shape());
      return values;
    }
  }
  fail("{}: the directory has no file {}-{}-idx{}-ubyte, with or without .gz", directory.string(), split_name, kind,
       rank);
}

Images read_dataset(const Path& directory, std::string_view split_name) {
  const Tensor images = read_array(directory, split_name, "images", 3);
  const Tensor labels = read_array(directory, split_name, "labels", 1);
  require(images.size(0) == labels.size(0), "{}: the {} files have {} images but {} labels", directory.string(),
          split_name, images.size(0), labels.size(0));
  require(images.dtype() == u8 && !is_floating(labels.dtype()),
          "{}: expected uint8 {} images and integer labels, got {} and {}", directory.string(), split_name,
          images.dtype(), labels.dtype());
  return {unsqueeze(images, 1), cast(labels, i64)};
}

}  // namespace

TrainAndTest<Images> mnist(const Path& directory) {
  std::error_code ignored;
  require(is_directory(directory, ignored), "{}: no such directory", directory.string());
  TrainAndTest<Images> datasets{read_dataset(directory, "train"), read_dataset(directory, "t10k")};
  require(datasets.train.image_shape() == datasets.test.image_shape(),
          "{}: training images are {} but test images are {}", directory.string(), datasets.train.image_shape(),
          datasets.test.image_shape());
  return datasets;
}

}  // namespace luge::data

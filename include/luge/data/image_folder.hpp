#pragma once

#include <string>
#include <vector>

#include <luge/data/dataset.hpp>
#include <luge/io/image.hpp>

namespace luge::data {

struct ImageFolderOptions {
  Index height = 64;
  Index width = 64;
  Index channels = 3;     ///< 3 for RGB; 1 for grayscale.
  double background = 1;  ///< The gray level behind transparent pixels: 1 is white.
  /// The name of each label. By default, the subdirectories in sorted order. A subdirectory's name may differ from
  /// its class's in letter case and Unicode form.
  std::vector<std::string> classes{};
};

/// The PNG and JPEG files in a directory with one subdirectory per class. They are read lazily, a batch at a time.
/// Batches are float32 `[n, channels, height, width]` in 0..1, with int64 labels `[n]`.
class ImageFolder final : public Dataset {
 public:
  explicit ImageFolder(const Path& directory, ImageFolderOptions options = {});

  Index size() const override { return std::ssize(*files_); }
  Batch batch(std::span<const Index> rows) const override;

  const std::vector<std::string>& class_names() const override { return class_names_; }
  const std::vector<Path>& files() const { return *files_; }
  const Tensor& labels() const { return labels_; }
  /// The skipped paths, except hidden ones: files of other types or in no class, and directories with no images.
  const std::vector<Path>& skipped() const { return skipped_; }

 private:
  io::ImageOptions image_options_;
  std::vector<std::string> class_names_;
  std::shared_ptr<const std::vector<Path>> files_;
  Tensor labels_;
  std::vector<Path> skipped_;
};

}  // namespace luge::data

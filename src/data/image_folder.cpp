#include <algorithm>
#include <map>
#include <set>

#include <luge/core/threads.hpp>
#include <luge/data/image_folder.hpp>
#include <luge/ops/index.hpp>

#include "data/class_names.hpp"
#include "io/image/decode.hpp"
#include "io/table/cell.hpp"

namespace luge::data {
namespace {

using Entry = std::filesystem::directory_entry;

bool matches_any_name(const std::string& text, std::initializer_list<std::string_view> choices) {
  return std::ranges::contains(choices, io::normalize_name(text));
}

// Sorted, since the file system's order differs between machines.
std::vector<Entry> list_visible_entries(const Path& directory) {
  std::vector<Entry> entries;
  for (const Entry& entry : std::filesystem::directory_iterator(directory)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && name != "__MACOSX" && !matches_any_name(name, {"@eadir", "thumbs.db", "desktop.ini"}))
      entries.push_back(entry);
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) -> const std::string& { return entry.path().native(); });
  return entries;
}

struct DirectoryListing {
  std::map<std::string, std::vector<Path>> classes;
  std::vector<Path> skipped;
  std::set<Path> visited;

  explicit DirectoryListing(const Path& root) try : visited{canonical(root)} {
    for (const Entry& entry : list_visible_entries(root)) {
      std::vector<Path> image_paths;
      const std::size_t previous_skipped_count = skipped.size();
      if (entry.is_directory()) collect_images(entry.path(), image_paths);
      if (image_paths.empty()) {
        if (skipped.size() > previous_skipped_count) {
          fail("{}: this class has no PNG or JPEG files, only others such as {}. Convert them, or remove the directory",
               entry.path().string(), skipped.back().filename().string());
        }
        skipped.push_back(entry.path());
      } else {
        classes[entry.path().filename()] = std::move(image_paths);
      }
    }
  } catch (const std::filesystem::filesystem_error& error) {
    fail("{}: cannot list the directory: {}", (error.path1().empty() ? root : error.path1()).string(),
         error.code().message());
  }

  void collect_images(const Path& directory, std::vector<Path>& image_paths) {
    require(visited.insert(canonical(directory)).second, "{}: this directory is reached twice through a symbolic link",
            directory.string());
    for (const Entry& entry : list_visible_entries(directory)) {
      if (entry.is_directory()) {
        collect_images(entry.path(), image_paths);
      } else {
        (matches_any_name(entry.path().extension(), {".png", ".jpg", ".jpeg", ".jpe", ".jfif"}) ? image_paths : skipped)
            .push_back(entry.path());
      }
    }
  }

  // Whether a subdirectory has one of `names`, and has its images in nested directories.
  bool has_split_directory(const Path& root, std::initializer_list<std::string_view> names) const {
    return std::ranges::any_of(classes, [&](const auto& entry) {
      return matches_any_name(entry.first, names) && entry.second[0].parent_path() != root / entry.first;
    });
  }
};

}  // namespace

ImageFolder::ImageFolder(const Path& directory, ImageFolderOptions options)
    : image_options_{options.height, options.width, options.channels, options.background},
      class_names_(std::move(options.classes)) {
  io::check_image_options(image_options_);
  DirectoryListing listing(directory);
  require(!listing.classes.empty(), "{}: expected a subdirectory of PNG or JPEG files for each class, and found none",
          directory.string());
  const bool has_test_directory = std::ranges::any_of(listing.classes, [](const auto& entry) {
    return matches_any_name(entry.first, {"test", "testing", "val", "valid", "validation"});
  });
  require(!has_test_directory || !listing.has_split_directory(directory, {"train", "training"}),
          "{}: its subdirectories are a training and a test set, not classes. Pass one of them as the directory",
          directory.string());

  if (class_names_.empty()) {
    for (const auto& entry : listing.classes) class_names_.push_back(entry.first);
  }
  std::set<std::string_view> distinct_names;
  for (const std::string& name : class_names_)
    require(distinct_names.insert(name).second, "ImageFolder: two classes are named \"{}\"", name);
  std::vector<std::string> directory_names;
  directory_names.reserve(listing.classes.size());
  for (const auto& entry : listing.classes) directory_names.push_back(entry.first);
  const std::vector<std::optional<Index>> directory_labels = match_class_names(directory_names, class_names_);
  std::vector<Path> files;
  std::vector<Index> labels;
  for (auto label = directory_labels.begin(); auto& [name, image_paths] : listing.classes) {
    require(io::is_utf8(name), "{}: the name {} is not UTF-8", directory.string(), io::quote_text(name));
    require(label->has_value(), "{}: \"{}\" is not one of the {} known classes", directory.string(), name,
            class_names_.size());
    labels.insert(labels.end(), image_paths.size(), **label++);
    std::ranges::move(image_paths, std::back_inserter(files));
  }
  files_ = std::make_shared<const std::vector<Path>>(std::move(files));
  labels_ = tensor({labels.size()}, labels);
  skipped_ = std::move(listing.skipped);
}

// Decoding is CPU-bound, so it runs on the thread pool between steps. A prefetch thread would compete with the steps.
Batch ImageFolder::batch(std::span<const Index> rows) const {
  Batch samples{Tensor::empty({rows.size(), image_options_.channels, *image_options_.height, *image_options_.width}),
                index_select(labels_, 0, tensor({rows.size()}, rows))};
  float* images = samples.input.mutable_data<float>();
  parallel_tasks(std::ssize(rows), [&](Index index) {
    const Tensor image = io::read_image(files()[rows[index]], image_options_);
    std::ranges::copy(image.values<float>(), images + index * image.numel());
  });
  return samples;
}

}  // namespace luge::data

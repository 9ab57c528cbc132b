// Output files of the examples. Paths are validated before training, and no model is overwritten.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>

#include <luge/core/error.hpp>
#include <luge/io/file.hpp>

inline constexpr const char* model_name = "model.safetensors";
inline constexpr const char* checkpoint_name = "checkpoint.safetensors";

inline void require_writable(const luge::Path& file) {
  luge::require(file.has_filename() && !is_directory(file), "\"{}\": expected a file name", file.string());
  const luge::Path directory = file.parent_path() / ".";
  if (access(directory.c_str(), W_OK) != 0) luge::fail("{}: cannot write it: {}", file.string(), std::strerror(errno));
}

inline void require_new(const luge::Path& file) {
  luge::require(!exists(file), "{}: it exists already. Remove it, or choose another path", file.string());
}

/// Creates `directory` if needed, and throws if it holds a model or checkpoint. An empty path means no output.
inline void prepare_output_directory(const luge::Path& directory) {
  if (directory.empty()) return;
  require_new(directory / model_name);
  require_new(directory / checkpoint_name);
  luge::io::make_folder(directory);
  require_writable(directory / model_name);
}

/// Writes a line per prediction to a new file, or else to standard output, which always ends with their count.
class PredictionWriter {
 public:
  explicit PredictionWriter(luge::Path file) : file_(std::move(file)) {
    if (file_.empty()) return;
    require_new(file_);
    require_writable(file_);
  }

  void add_line(const std::string& line) {
    text_ += line + '\n';
    ++line_count_;
  }

  void write() const {
    if (!file_.empty()) luge::io::write_file(file_, text_);
    fmt::print("{}predictions={}\n", file_.empty() ? std::string_view(text_) : "", line_count_);
  }

 private:
  luge::Path file_;
  std::string text_;
  std::size_t line_count_ = 0;
};

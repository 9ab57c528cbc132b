// Files for the tests of readers.
#pragma once

#include <zlib.h>

#include "support/support.hpp"

namespace luge::test {

inline Path write_test_file(const Path& path, std::string_view contents, bool is_gzipped = false) {
  create_directories(path.parent_path());
  remove(path);  // truncating a file makes some file systems flush it
  gzFile file = gzopen(path.c_str(), is_gzipped ? "wb" : "wbT");
  gzwrite(file, contents.data(), contents.size());
  gzclose(file);
  return path;
}

/// A file that is removed at the end of the scope.
struct TemporaryFile {
  explicit TemporaryFile(std::string_view contents, std::string_view name = "table.csv", bool is_gzipped = false)
      : path(write_test_file(directory / name, contents, is_gzipped)) {}

  TemporaryDirectory directory;
  Path path;
};

/// The bytes of a .npy file in format version 1.
inline std::string make_npy_file(std::string_view dict, std::string_view elements) {
  return fmt::format("\x93NUMPY\1{}{}{}{}{}", '\0', static_cast<char>(dict.size()), '\0', dict, elements);
}

inline std::string make_safetensors_file(const std::string& header, const std::string& payload = "") {
  const Index length = std::ssize(header);
  return std::string(reinterpret_cast<const char*>(&length), 8) + header + payload;
}

inline std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t offset = 0; (offset = text.find(from, offset)) != std::string::npos; offset += to.size())
    text.replace(offset, from.size(), to);
  return text;
}

}  // namespace luge::test

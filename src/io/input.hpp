#pragma once

#include <zlib.h>

#include <cstdio>
#include <memory>
#include <new>
#include <vector>

#include <luge/core/shape.hpp>
#include <luge/io/file.hpp>

#include "io/dtype_decoding.hpp"

namespace luge::io {

/// The maximum compression ratio of DEFLATE.
inline constexpr Index max_deflate_ratio = 1032;

/// Returns a suffix for a "this is not a ..." message if the `size` bytes at `start` identify a format, else "".
std::string_view describe_file_type(const void* start, std::size_t size);

/// Returns the size of a regular file. Throws an error that names `path` for any other file type.
Index file_size(const Path& path);

/// Reads a file sequentially, decompressing it if it is gzipped. Only zero padding may surround gzip members.
class InputFile {
 public:
  explicit InputFile(const Path& path);
  InputFile(const InputFile&) = delete;
  ~InputFile() { inflateEnd(&stream_); }

  /// Returns less than `count` only at the end of the file.
  Index read(void* destination, Index count);

  /// An upper bound on the readable bytes. Validate the sizes in a header against it before allocating.
  Index size_bound() const { return size_bound_; }
  bool is_gzipped() const { return is_gzipped_; }

 private:
  Index read_raw(void* destination, Index count);
  /// Returns false at the end of the file.
  bool fill_buffer();
  /// Skips zero padding. Returns false if nothing follows it.
  bool start_next_member();

  Path path_;
  Index size_bound_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  bool is_gzipped_ = false;
  // Not gzread, which silently ignores whatever follows a member unless it starts with the magic number.
  z_stream stream_{};
  std::vector<Bytef> buffer_;
  bool is_inside_member_ = false;
};

/// Runs `read()`, and prefixes the message of any Error with `path`.
auto add_path_context(const Path& path, const auto& read) {
  try {
    return read();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(path.string() + ": ")) throw;
    fail("{}: {}", path.string(), error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: out of memory", path.string());
  }
}

/// Runs `parse(source)` on a file, gzipped or not, and prefixes the message of any Error with `path`.
auto read_stream(const Path& path, const auto& parse) {
  InputFile file(path);
  const auto read = [&](void* destination, Index count) { return file.read(destination, count); };
  return add_path_context(path, [&] { return parse(ByteSource{read, file.size_bound(), file.is_gzipped()}); });
}

}  // namespace luge::io

#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace luge {

using Path = std::filesystem::path;

namespace io {

/// Returns the entire contents of the file at `path`.
std::string read_file(const Path& path);

/// Writes the concatenation of `chunks` atomically: even after a crash or on a full disk, `path` holds either its old
/// contents or all of the new.
void write_file(const Path& path, std::span<const std::string_view> chunks);
void write_file(const Path& path, std::string_view contents);

/// Appends `contents` to `path`, creating the file if necessary. Not atomic: a crash may truncate the appended data.
void append_file(const Path& path, std::string_view contents);

/// Creates the directory `path` and any missing parents.
void make_folder(const Path& path);

}  // namespace io
}  // namespace luge

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include <luge/io/file.hpp>

#include "io/guarded_write.hpp"
#include "io/input.hpp"
#include "io/lock_file.hpp"

namespace luge::io {
namespace {

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

// A write through a symbolic link replaces the target, which need not exist yet, and not the link.
Path resolve_links(Path path) {
  std::error_code ignored;
  for (int depth = 0; is_symlink(path, ignored); ++depth) {
    require(depth < 40, "{}: cannot write it: too many levels of symbolic links", path.string());
    path = path.parent_path() / read_symlink(path, ignored);
  }
  return path;
}

}  // namespace

std::string read_file(const Path& path) {
  std::string contents(io::file_size(path), '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(contents.data(), std::ssize(contents));
  require(file.good(), "{}: cannot read it: {}", path.string(), std::strerror(errno));
  return contents;
}

std::optional<Index> read_checksum(const Path& path, Index byte_count) {
  if (std::error_code ignored; !exists(path, ignored)) return std::nullopt;
  const Index size = io::file_size(path);
  std::ifstream file(path, std::ios::binary);
  file.seekg(std::max<Index>(size - byte_count, 0));
  std::string chunk(std::min<Index>({size, byte_count, 1 << 16}), '\0');
  auto checksum = static_cast<uLong>(size % (Index{1} << 32));
  while (file.read(chunk.data(), std::ssize(chunk)).gcount() > 0)
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(chunk.data()), file.gcount());
  return checksum;
}

void run_with_write_lock(const Path& path, FunctionRef<void()> action) {
  const LockFile lock(resolve_links(path), "tmp", LockFile::IfLocked::wait);
  action();
}

void write_file(const Path& path, std::span<const std::string_view> chunks, WriteGuard guard) {
  const Path target = resolve_links(path);
  struct stat previous{};
  const bool is_replacing = stat(target.c_str(), &previous) == 0;
  require(!is_replacing || S_ISREG(previous.st_mode), "{}: cannot write it: it is not a regular file", path.string());

  const LockFile temporary(target, "tmp", LockFile::IfLocked::wait);
  const int file = temporary.descriptor();
  // Apply the old file's permissions from the start, plus owner access, which removing a stale lock file requires.
  if (is_replacing) fchmod(file, (previous.st_mode & 0777U) | 0600U);
  for (const std::string_view chunk : chunks) check_write(write_all(file, chunk), path);
  check_write(fsync(file) == 0, path);
  if (guard) guard(temporary.path());
  if (is_replacing) fchmod(file, previous.st_mode & 0777U);  // before the next writer can copy the mode
  check_write(rename(temporary.path().c_str(), target.c_str()) == 0, path);
  const LockFile::FileDescriptor directory(
      open(target.has_parent_path() ? target.parent_path().c_str() : ".", O_RDONLY | O_CLOEXEC));
  fsync(directory.fd);  // makes the rename durable; unsupported on some file systems, where the write is still atomic
}

void write_file(const Path& path, std::span<const std::string_view> chunks) { write_file(path, chunks, {}); }

void write_file(const Path& path, std::string_view contents) { write_file(path, std::span(&contents, 1)); }

void append_file(const Path& path, std::string_view contents) {
  const LockFile::FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  check_write(file.fd >= 0 && write_all(file.fd, contents), path);
}

void make_folder(const Path& path) {
  std::error_code error;
  if (!path.empty()) create_directories(path, error);
  require(!error, "{}: cannot create the directory: {}", path.string(), error.message());
}

}  // namespace luge::io

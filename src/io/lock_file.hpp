#pragma once

#include <luge/io/file.hpp>

namespace luge::io {

/// An exclusively locked, empty, hidden file named `.NAME.luge-PURPOSE` in the directory of `target`. The destructor
/// removes it. If the owning process is killed, the next LockFile removes the stale file, so none accumulate.
class LockFile {
 public:
  enum class IfLocked : bool { wait, throw_error };

  LockFile(const Path& target, std::string_view purpose, IfLocked if_locked);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  /// The file descriptor, open for writing.
  int descriptor() const { return file_.fd; }
  const Path& path() const { return path_; }

  struct FileDescriptor {
    explicit FileDescriptor(int descriptor = -1) : fd(descriptor) {}
    FileDescriptor(const FileDescriptor&) = delete;
    ~FileDescriptor();

    int fd;
  };

 private:
  bool is_linked_at_path(const FileDescriptor& file) const;

  Path path_;
  FileDescriptor file_;
};

/// Throws a write error for `path`, with the text of errno, unless `succeeded`.
void check_write(bool succeeded, const Path& path);

}  // namespace luge::io

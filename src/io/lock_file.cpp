#include "io/lock_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include <luge/core/error.hpp>

namespace luge::io {

void check_write(bool succeeded, const Path& path) {
  if (const int error_code = errno; !succeeded)
    fail("{}: cannot write it: {}", path.string(), std::strerror(error_code));
}

LockFile::FileDescriptor::~FileDescriptor() {
  if (fd >= 0) close(fd);
}

bool LockFile::is_linked_at_path(const FileDescriptor& file) const {
  struct stat descriptor_status{};
  struct stat path_status{};
  return fstat(file.fd, &descriptor_status) == 0 && lstat(path_.c_str(), &path_status) == 0 &&
         descriptor_status.st_dev == path_status.st_dev && descriptor_status.st_ino == path_status.st_ino;
}

LockFile::LockFile(const Path& target, std::string_view purpose, IfLocked if_locked)
    : path_(target.parent_path() / fmt::format(".{}.luge-{}", target.filename().string().substr(0, 240), purpose)) {
  constexpr int flags = O_RDWR | O_CLOEXEC | O_NOFOLLOW;
  while (file_.fd < 0) {
    FileDescriptor file(open(path_.c_str(), flags | O_CREAT | O_EXCL, 0666));
    const bool created = file.fd >= 0;
    if (!created) {
      check_write(errno == EEXIST, target);
      file.fd = open(path_.c_str(), flags);
      if (file.fd < 0 && errno == EACCES) file.fd = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
      if (file.fd < 0 && errno == ENOENT) continue;
      check_write(file.fd >= 0, path_);
    }
    // The kernel releases a lock when its process dies. If the file system has no locks, proceed unlocked.
    while (flock(file.fd, if_locked == IfLocked::wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
      require(errno != EWOULDBLOCK, "{}: another run is using it", target.string());
      if (errno != EINTR) break;
    }
    if (!is_linked_at_path(file)) continue;  // the previous owner renamed or removed it in the meantime
    if (created) {
      std::swap(file_.fd, file.fd);
    } else {
      check_write(unlink(path_.c_str()) == 0, path_);
    }
  }
}

LockFile::~LockFile() {
  if (is_linked_at_path(file_)) unlink(path_.c_str());
  flock(file_.fd, LOCK_UN);  // closing is not enough if a forked child has the file open too
}

}  // namespace luge::io

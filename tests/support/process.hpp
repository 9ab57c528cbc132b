// For tests that fork.
#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include "support/support.hpp"

namespace luge::test {

/// Forks and runs `body` in the child, which exits with 0 unless `body` throws. doctest assertions in the child are not
/// reported to the parent.
inline pid_t run_in_child_process(FunctionRef<void()> body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    body();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    _exit(1);
  }
  _exit(0);
}

/// Waits for `child`, and returns whether it exited with status 0.
inline bool wait_for_success(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

}  // namespace luge::test

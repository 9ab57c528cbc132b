// luge runs OpenBLAS on its own threads: two pools that both spin starve each other, and OpenBLAS's rounding depends on
// its thread count. This controls OpenBLAS's threads, in its serial, pthread and OpenMP builds.
#pragma once

namespace luge {

/// Stops the threads that the pthread build starts at load time. They block no signal, so one that the host blocks
/// for `sigwait` would end the process. OpenBLAS restarts them if the host's own calls need them.
void stop_openblas_threads();

/// For the duration of a scope, this thread's OpenBLAS calls use no other thread. The host's setting is then restored.
class [[nodiscard]] OpenBlasScope {
 public:
  OpenBlasScope();
  OpenBlasScope(const OpenBlasScope&) = delete;
  OpenBlasScope& operator=(const OpenBlasScope&) = delete;
  ~OpenBlasScope();

 private:
  int openmp_thread_count_ = 0;
};

}  // namespace luge

#include "core/openblas_threads.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <filesystem>
#include <mutex>

#include "core/signal_mask.hpp"

// OpenBLAS's own header clashes with xtensor-blas's. The weak symbols are internal, and not in every build.
extern "C" {
int openblas_get_parallel();
int openblas_get_num_threads();
void openblas_set_num_threads(int count);
[[gnu::weak]] void gotoblas_init();
[[gnu::weak]] int blas_thread_shutdown_();  // NOLINT(readability-identifier-naming)
[[gnu::weak]] extern int blas_cpu_number;
}

namespace luge {
namespace {

enum Threading : int { serial, pthreads, openmp };  // the results of openblas_get_parallel

constinit std::mutex mutex;
int scope_count = 0;
int host_thread_count = 1;

struct Build {
  Build() {
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  }

  int threading = openblas_get_parallel();
  // The loader, not the linker, selects the build, and with it the OpenMP runtime.
  int (*get_openmp_threads)() = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
  void (*set_openmp_threads)(int) = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
};

const Build& get_build() {
  static const Build build;
  return build;
}

// openblas_set_num_threads also restarts a stopped pool, so it is only the fallback.
void set_openblas_thread_count(int count) {
  if (&blas_cpu_number != nullptr) blas_cpu_number = count;
  if (openblas_get_num_threads() == count) return;
  const BlockedSignals blocked;
  openblas_set_num_threads(count);
}

}  // namespace

void stop_openblas_threads() {
  if (blas_thread_shutdown_ == nullptr || openblas_get_parallel() != pthreads) return;
  if (gotoblas_init != nullptr) gotoblas_init();  // idempotent. A static OpenBLAS has not run this constructor yet.
  int process_thread_count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/task", error), end; entry != end; entry.increment(error))
    ++process_thread_count;
  // If luge is loaded by dlopen, another thread may be in the middle of an OpenBLAS call.
  if (process_thread_count == openblas_get_num_threads()) blas_thread_shutdown_();
}

OpenBlasScope::OpenBlasScope() {
  const Build& build = get_build();
  if (build.threading == openmp && build.get_openmp_threads != nullptr) {  // its thread count is per thread
    openmp_thread_count_ = build.get_openmp_threads();
    build.set_openmp_threads(1);
    return;
  }
  mutex.lock();
  if (build.threading == serial) return;  // it is not safe for concurrent calls, so the scope holds the lock
  if (scope_count++ == 0) host_thread_count = openblas_get_num_threads();
  if (build.threading == openmp) {
    openblas_set_num_threads(1);
  } else if (openblas_get_num_threads() != 1) {
    set_openblas_thread_count(1);
  }
  mutex.unlock();
}

OpenBlasScope::~OpenBlasScope() {
  const Build& build = get_build();
  if (openmp_thread_count_ > 0) {
    build.set_openmp_threads(openmp_thread_count_);
    return;
  }
  if (build.threading != serial) mutex.lock();
  if (build.threading == pthreads && --scope_count == 0 && host_thread_count != 1)
    set_openblas_thread_count(host_thread_count);
  mutex.unlock();
}

}  // namespace luge

#include "train/signals.hpp"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <mutex>
#include <utility>

namespace luge {
namespace {

// Open MPI 5 kills its ranks 0.25 s after SIGINT or SIGTERM, which may be too soon to save. It only forwards SIGUSR1.
constexpr std::array handled_signals{SIGINT, SIGTERM, SIGUSR1};

std::atomic<std::int64_t> first_signal_ms{0};
std::mutex install_mutex;
int scope_count = 0;
std::array<struct sigaction, handled_signals.size()> previous_actions{};
std::array<bool, handled_signals.size()> is_installed{};

void handle_signal(int signal) {
  timespec clock{};
  clock_gettime(CLOCK_MONOTONIC, &clock);
  const std::int64_t now_ms = 1 + clock.tv_sec * 1000 + clock.tv_nsec / 1'000'000;
  std::int64_t first_ms = 0;
  // Wrappers such as timeout(1) deliver one request twice.
  if (first_signal_ms.compare_exchange_strong(first_ms, now_ms) || now_ms - first_ms < 1000) return;
  std::signal(signal, SIG_DFL);
  sigset_t signal_set;
  sigemptyset(&signal_set);
  sigaddset(&signal_set, signal);
  pthread_sigmask(SIG_UNBLOCK, &signal_set, nullptr);
  std::raise(signal);
  _exit(128 + signal);  // the kernel discards a signal with the default action that is sent to PID 1
}

void restore_handlers() {
  for (std::size_t i = 0; i < handled_signals.size(); ++i) {
    if (is_installed[i]) sigaction(handled_signals[i], &previous_actions[i], nullptr);
  }
}

void reset_after_fork() {
  if (std::exchange(scope_count, 0) > 0) restore_handlers();
  first_signal_ms = 0;
  install_mutex.unlock();
}

}  // namespace

SignalHandlerScope::SignalHandlerScope() : process_id_(getpid()) {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { install_mutex.lock(); }, [] { install_mutex.unlock(); }, reset_after_fork);
  const std::scoped_lock lock(install_mutex);
  if (scope_count++ > 0) return;
  first_signal_ms = 0;
  struct sigaction action{};
  action.sa_handler = handle_signal;
  action.sa_flags = SA_RESTART;
  for (std::size_t i = 0; i < handled_signals.size(); ++i) {
    sigaction(handled_signals[i], nullptr, &previous_actions[i]);
    is_installed[i] =
        handled_signals[i] != SIGUSR1 || previous_actions[i].sa_handler == SIG_DFL;  // the host may use it
    if (is_installed[i]) sigaction(handled_signals[i], &action, nullptr);
  }
}

SignalHandlerScope::~SignalHandlerScope() {
  const std::scoped_lock lock(install_mutex);
  if (process_id_ == getpid() && --scope_count == 0) restore_handlers();
}

bool SignalHandlerScope::is_signaled() { return first_signal_ms.load(std::memory_order_relaxed) != 0; }

}  // namespace luge

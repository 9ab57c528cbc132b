#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>

#include "core/cpus.hpp"
#include "core/openblas_threads.hpp"
#include "core/scope_exit.hpp"
#include "core/signal_mask.hpp"
#include "core/start_thread.hpp"
#include "core/thread_context.hpp"

namespace luge {
namespace {

constexpr int max_threads = 1024;

void relax_cpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `is_done()`, with a timeout of about a millisecond. It yields often, because on an oversubscribed machine
// the awaited thread may need this CPU.
bool spin_until(const auto& is_done) {
  std::chrono::steady_clock::time_point deadline;
  for (int round = 0;; ++round) {
    for (int spin = 0; spin < 256; ++spin) {
      if (is_done()) return true;
      relax_cpu();
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) deadline = now + std::chrono::milliseconds(1);
    if (now > deadline) return false;
    std::this_thread::yield();
  }
}

// Runs tasks on one thread. Task `i` samples from `random.fork(i)`, whichever thread runs it.
class TaskScope {
 public:
  TaskScope(RandomStream random, std::atomic<bool>& has_sampled) : random_(random), has_sampled_(has_sampled) {}
  TaskScope(const TaskScope&) = delete;
  TaskScope& operator=(const TaskScope&) = delete;
  ~TaskScope() {
    thread_random_state = previous_;
    thread_modes.is_in_task = was_in_task_;
  }

  void run(FunctionRef<void(Index)> task, Index index) const {
    thread_random_state = {.seed = random_.bits(index), .draws = 0};
    task(index);
    if (thread_random_state->draws != 0) has_sampled_.store(true, std::memory_order_relaxed);
  }

 private:
  RandomStream random_;
  std::atomic<bool>& has_sampled_;
  std::optional<RandomState> previous_ = thread_random_state;
  bool was_in_task_ = std::exchange(thread_modes.is_in_task, true);
};

// A job is posted to each worker, and is canceled if the worker has not started it when the caller finishes. So the
// caller never waits for a thread that is sleeping or descheduled.
class ThreadPool {
 public:
  explicit ThreadPool(int thread_count) : slots_(thread_count) {
    workers_.reserve(thread_count);
    const CpuSet cpus = get_process_affinity();
    try {
      for (int slot = 1; slot < thread_count; ++slot)
        workers_.push_back(start_thread([this, slot] { run_worker(slot); }, cpus));
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): other threads steal the missing partitions
    }
  }

  ~ThreadPool() {
    for (WorkerSlot& slot : slots_) post_state(slot, stopping);
    for (std::thread& worker : workers_) worker.join();
  }

  int size() const { return static_cast<int>(slots_.size()); }

  /// Returns whether a task sampled from `random`.
  bool run(Index count, FunctionRef<void(Index)> task, RandomStream random) {
    const int thread_count = static_cast<int>(std::min<Index>(count, std::ssize(slots_)));
    const Job job{.task = task,
                  .random = random,
                  .float_mode = static_cast<std::uint32_t>(detail::get_float_mode()),
                  .thread_count = static_cast<std::int16_t>(thread_count),
                  .reserved_count = static_cast<std::int16_t>(std::min<Index>(8, 1 + count / thread_count / 4)),
                  .can_steal = count > thread_count,
                  .modes = thread_modes};
    for (int index = 0; index < thread_count; ++index) {
      WorkerSlot& slot = slots_[index];
      slot.job = job;
      slot.next.store(count * index / thread_count, std::memory_order_relaxed);
      slot.end = count * (index + 1) / thread_count;
    }
    slots_[0].state.store(running, std::memory_order_relaxed);
    for (int index = 1; index < thread_count; ++index) post_state(slots_[index], pending);
    run_partitions(0);
    for (int index = 1; index < thread_count; ++index) cancel_or_wait(slots_[index]);
    const bool has_sampled = has_sampled_.load(std::memory_order_relaxed) && has_sampled_.exchange(false);
    if (has_failed_.load(std::memory_order_relaxed)) {
      has_failed_ = false;
      std::rethrow_exception(std::exchange(exception_, nullptr));
    }
    return has_sampled;
  }

 private:
  enum State : int { idle, sleeping, pending, running, stopping };  // a futex word

  struct Job {
    FunctionRef<void(Index)> task;
    RandomStream random;
    std::uint32_t float_mode = 0;
    std::int16_t thread_count = 0;
    std::int16_t reserved_count = 0;  // tasks at the end of each partition that are not stolen
    bool can_steal = false;           // whether workers scan other partitions, which costs cache misses
    ThreadModes modes;
  };

  // One cache line holds all that a worker needs to start.
  struct alignas(128) WorkerSlot {
    std::atomic<State> state{idle};
    std::atomic<Index> next{0};
    Index end = 0;
    Job job;
  };

  static bool try_transition(WorkerSlot& slot, State from, State to) {
    return slot.state.compare_exchange_strong(from, to);
  }

  static void post_state(WorkerSlot& slot, State state) {
    if (slot.state.exchange(state) == sleeping) slot.state.notify_one();
  }

  static void cancel_or_wait(WorkerSlot& slot) {
    if (slot.state.load(std::memory_order_relaxed) == pending && try_transition(slot, pending, idle)) return;
    while (!spin_until([&] { return slot.state.load(std::memory_order_acquire) != running; })) {
    }
  }

  void run_worker(int index) {
    WorkerSlot& slot = slots_[index];
    while (slot.state != stopping) {
      if (!spin_until([&] { return slot.state.load(std::memory_order_relaxed) != idle; })) {
        if (try_transition(slot, idle, sleeping)) slot.state.wait(sleeping);
      } else if (try_transition(slot, pending, running)) {
        detail::set_float_mode(slot.job.float_mode);
        thread_modes = slot.job.modes;
        run_partitions(index);
        slot.state.store(idle, std::memory_order_release);
      }
    }
  }

  // Runs the partition of slot `index`, then steals tasks from threads that are far behind. The last `reserved_count`
  // tasks of a running thread are not stolen: their data is in its cache, and moving it costs more than waiting.
  void run_partitions(int index) noexcept {
    const Job job = slots_[index].job;
    const TaskScope scope(job.random, has_sampled_);
    try {
      for (int offset = 0; offset < (index == 0 || job.can_steal ? job.thread_count : 1); ++offset) {
        WorkerSlot& slot = slots_[(index + offset) % job.thread_count];
        const bool is_owner_running = offset > 0 && slot.state.load(std::memory_order_relaxed) == running;
        const Index end = is_owner_running ? slot.end - job.reserved_count : slot.end;
        while (slot.next.load(std::memory_order_relaxed) < end) {
          const Index task = slot.next.fetch_add(1, std::memory_order_relaxed);
          if (task < slot.end) scope.run(job.task, task);
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) exception_ = std::current_exception();
    }
  }

  std::vector<WorkerSlot> slots_;
  std::vector<std::thread> workers_;
  std::atomic<bool> has_failed_{false};
  std::atomic<bool> has_sampled_{false};
  std::exception_ptr exception_;
};

int get_default_thread_count() {
  const char* setting = std::getenv("LUGE_THREADS");
  const std::string_view text = setting == nullptr ? "" : setting;
  if (text.empty()) return std::min(count_usable_cpus(), max_threads);
  int count = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), count);
  require(parsed.ptr == text.end() && count >= 1 && count <= max_threads,
          "LUGE_THREADS must be a number from 1 to {}, got \"{}\"", max_threads, text);
  return count;
}

std::atomic<int>& get_thread_count_setting() {
  static std::atomic<int> count = get_default_thread_count();
  return count;
}

// It is in this file because every program that uses the static library links this file. The priority
// puts it before the host's globals, which may start threads.
[[gnu::constructor(102)]] void initialize_process() { stop_openblas_threads(); }

// Never destroyed at exit, when the destructors of other static objects may still run ops.
ThreadPool* pool = nullptr;
std::atomic<bool> is_pool_busy{false};
constinit thread_local bool is_single_threaded = false;

// The caller must have set `is_pool_busy`.
ThreadPool& get_or_start_pool() {
  // A forked child has none of the workers, so it starts its own.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] {
    pool = nullptr;
    is_pool_busy = false;
  });
  if (pool != nullptr && pool->size() != thread_count()) delete std::exchange(pool, nullptr);
  if (pool == nullptr) pool = new ThreadPool(thread_count());
  return *pool;
}

// Returns whether a task sampled from `random`.
bool run_tasks(Index count, FunctionRef<void(Index)> task, RandomStream random) {
  if (count > 1 && thread_count() > 1 && !is_single_threaded &&
      !is_pool_busy.exchange(true, std::memory_order_acquire)) {
    const ScopeExit release{[] { is_pool_busy.store(false, std::memory_order_release); }};
    return get_or_start_pool().run(count, task, random);
  }
  std::atomic<bool> has_sampled = false;
  const TaskScope scope(random, has_sampled);
  for (Index index = 0; index < count; ++index) scope.run(task, index);
  return has_sampled.load(std::memory_order_relaxed);
}

}  // namespace

std::thread start_thread(std::function<void()> body, const CpuSet& cpus) {
  const BlockedSignals blocked;
  return std::thread([body = std::move(body), cpus] {
    set_thread_affinity(cpus);
    is_single_threaded = true;
    body();
  });
}

int thread_count() { return get_thread_count_setting().load(std::memory_order_relaxed); }

void set_thread_count(int count) {
  require(count >= 1 && count <= max_threads, "set_thread_count: expected 1 to {}, got {}", max_threads, count);
  get_thread_count_setting() = count;
  if (is_pool_busy.exchange(true, std::memory_order_acquire)) return;  // the next call that uses the pool resizes it
  delete std::exchange(pool, nullptr);
  is_pool_busy.store(false, std::memory_order_release);
}

SingleThreaded::SingleThreaded() : previous_(std::exchange(is_single_threaded, true)) {}

SingleThreaded::~SingleThreaded() { is_single_threaded = previous_; }

void parallel_tasks(Index count, FunctionRef<void(Index)> task) {
  // The tasks use the caller's next stream. It is consumed only if one of them samples, which no kernel does.
  if (run_tasks(count, task, get_random_stream(random_state()))) next_random_stream();
}

}  // namespace luge

#pragma once

#include <unistd.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include <luge/data/loader.hpp>

namespace luge::data {

/// Reads up to `depth` batches past the current one, on a background thread that blocks while the buffer is full.
class Prefetcher {
 public:
  static std::shared_ptr<Prefetcher> start(const Loader& loader, Index first_index, Index depth);

  /// Waits for the batch, or rethrows the exception from reading it.
  Batch get_batch(Index batch_index);

 private:
  struct Slot {
    Batch batch;
    std::exception_ptr error{};
  };

  Prefetcher(const Loader& loader, Index first_index, Index depth);
  ~Prefetcher();

  void run_reader();
  /// A forked child lacks the reader thread, which may have held `mutex_` or a slot, so it must access neither.
  bool is_in_forked_child() const { return getpid() != owner_pid_; }

  pid_t owner_pid_ = getpid();
  const Loader& loader_;
  std::vector<Slot> ring_;  // the reader overwrites old batches, so their memory returns to its thread's pool
  std::mutex mutex_;
  std::condition_variable state_changed_;
  Index current_index_;
  Index next_read_index_;
  bool stop_requested_ = false;
  std::thread reader_;
};

}  // namespace luge::data

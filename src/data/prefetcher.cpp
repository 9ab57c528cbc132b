#include "data/prefetcher.hpp"

#include "core/start_thread.hpp"

namespace luge::data {

std::shared_ptr<Prefetcher> Prefetcher::start(const Loader& loader, Index first_index, Index depth) {
  return {new Prefetcher(loader, first_index, depth), [](const Prefetcher* prefetcher) {
            if (!prefetcher->is_in_forked_child()) delete prefetcher;
          }};
}

Prefetcher::Prefetcher(const Loader& loader, Index first_index, Index depth)
    : loader_(loader), ring_(depth + 1), current_index_(first_index), next_read_index_(first_index) {
  try {
    reader_ = start_thread([this] { run_reader(); });
  } catch (const std::system_error& error) {
    fail("cannot start the prefetch thread: {}", error.what());
  }
}

Prefetcher::~Prefetcher() {
  {
    const std::lock_guard lock(mutex_);
    stop_requested_ = true;
  }
  state_changed_.notify_all();
  reader_.join();
}

void Prefetcher::run_reader() {
  std::unique_lock lock(mutex_);
  while (next_read_index_ < loader_.size()) {
    state_changed_.wait(lock, [&] { return stop_requested_ || next_read_index_ < current_index_ + std::ssize(ring_); });
    if (stop_requested_) return;
    lock.unlock();
    Slot& slot = ring_[next_read_index_ % ring_.size()];
    slot = {};
    try {
      slot.batch = loader_[next_read_index_];
    } catch (...) {
      slot.error = std::current_exception();
    }
    lock.lock();
    ++next_read_index_;
    state_changed_.notify_all();
  }
}

Batch Prefetcher::get_batch(Index batch_index) {
  if (is_in_forked_child()) return loader_[batch_index];
  std::unique_lock lock(mutex_);
  if (batch_index < current_index_ || batch_index >= loader_.size())
    return loader_[batch_index];  // never in the ring buffer
  current_index_ = batch_index;
  state_changed_.notify_all();
  state_changed_.wait(lock, [&] { return batch_index < next_read_index_; });
  const Slot& slot = ring_[batch_index % ring_.size()];
  if (slot.error) std::rethrow_exception(slot.error);
  return slot.batch;
}

}  // namespace luge::data

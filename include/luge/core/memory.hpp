#pragma once

#include <atomic>
#include <cstddef>
#include <utility>
#include <vector>

namespace luge {

/// Allocates 64-byte-aligned memory from this thread's pool. Any thread may free it, with the same `bytes`.
void* pool_allocate(std::size_t bytes);
void pool_free(void* block, std::size_t bytes) noexcept;

/// Returns the free blocks of this thread's pool to the system.
void release_memory() noexcept;

struct MemoryStats {
  std::size_t idle_bytes = 0;          ///< The total size of the free blocks that are cached for reuse.
  std::size_t system_allocations = 0;  ///< The number of calls to the system allocator.
};

/// The statistics of this thread's pool.
MemoryStats memory_stats();

template <class T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <class U>
  PoolAllocator(const PoolAllocator<U>& /*other*/) {}

  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer
  T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(count * sizeof(T))); }
  void deallocate(T* block, std::size_t count) noexcept { pool_free(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  friend bool operator==(PoolAllocator, PoolAllocator) { return true; }
};

template <class T>
using PooledVector = std::vector<T, PoolAllocator<T>>;

/// An uninitialized scratch buffer that is freed at the end of the scope.
template <class T>
class Scratch {
 public:
  explicit Scratch(std::size_t count)
      : count_(count), data_(count > 0 ? PoolAllocator<T>{}.allocate(count) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (data_ != nullptr) PoolAllocator<T>{}.deallocate(data_, count_);
  }

  T* data() const { return data_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  std::size_t count_;
  T* data_;
};

namespace detail {

/// An intrusive shared pointer. `T` has an atomic `reference_count`, initially 1, and a static `destroy`.
template <class T>
class Shared {
 public:
  Shared() = default;
  explicit Shared(T* adopted) : object_(adopted) {}
  Shared(const Shared& other) : Shared(share(other.object_)) {}
  Shared(Shared&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Shared& operator=(Shared other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Shared() {
    // A unique owner cannot race with another thread, so it skips the atomic decrement.
    if (object_ != nullptr && (unique() || object_->reference_count.fetch_sub(1, std::memory_order_acq_rel) == 1)) {
      T::destroy(object_);
    }
  }

  static Shared share(T* object) {
    if (object != nullptr) object->reference_count.fetch_add(1, std::memory_order_relaxed);
    return Shared(object);
  }

  bool unique() const { return object_->reference_count.load(std::memory_order_acquire) == 1; }
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

}  // namespace detail
}  // namespace luge

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>

#include <luge/core/error.hpp>
#include <luge/core/memory.hpp>

// Marks for AddressSanitizer which pooled bytes are in use. clang's copy of this header is in a separate package.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

namespace luge {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

struct SizeClass {
  std::size_t index;
  std::size_t bytes;
};

// Four size classes per power of two, so a block is at most 25% larger than the request.
SizeClass get_size_class(std::size_t bytes) {
  const std::size_t last_line = (std::max(bytes, alignment) - 1) / alignment;
  const std::size_t shift = std::bit_width(last_line | 4U) - 3;
  const std::size_t mantissa = last_line >> shift;
  return {.index = shift * 4 + mantissa, .bytes = ((mantissa + 1) << shift) * alignment};
}

struct FreeBlock {
  FreeBlock* next;
};

// Trivially destructible, so that tensors in static variables can still be freed after the thread's cleanup.
struct Pool {
  std::array<FreeBlock*, 240> free_lists;
  MemoryStats stats;
  std::size_t used_bytes;
  std::size_t peak_bytes;
  enum : char { uninitialized, active, destroyed } state;

  // Without a limit, continually changing sizes would accumulate free blocks in every size class.
  std::size_t get_idle_limit() const { return 3 * peak_bytes + (std::size_t{16} << 20); }
};

constinit thread_local Pool pool{};

void register_thread_cleanup() {
  thread_local const struct PoolCleanup {
    ~PoolCleanup() {
      release_memory();
      pool.state = Pool::destroyed;
    }
  } cleanup;
  pool.state = Pool::active;
}

[[gnu::noinline]] void* system_allocate(std::size_t bytes) {
  const bool is_huge = bytes >= huge_page_bytes;
  void* block = nullptr;
  if (posix_memalign(&block, is_huge ? huge_page_bytes : alignment, bytes) != 0) {
    release_memory();
    fail("out of memory: could not allocate {} bytes", bytes);
  }
#ifdef MADV_HUGEPAGE
  if (is_huge) madvise(block, bytes / huge_page_bytes * huge_page_bytes, MADV_HUGEPAGE);
#endif
  ++pool.stats.system_allocations;
  return block;
}

}  // namespace

void* pool_allocate(std::size_t bytes) {
  const SizeClass size = get_size_class(bytes);
  Pool& local_pool = pool;
  void* block = local_pool.free_lists[size.index];
  if (block == nullptr) {
    block = system_allocate(size.bytes);
  } else {
    local_pool.free_lists[size.index] = local_pool.free_lists[size.index]->next;
    local_pool.stats.idle_bytes -= size.bytes;
  }
  local_pool.used_bytes += size.bytes;
  local_pool.peak_bytes = std::max(local_pool.peak_bytes, local_pool.used_bytes);
  ASAN_POISON_MEMORY_REGION(block, size.bytes);
  ASAN_UNPOISON_MEMORY_REGION(block, std::max(bytes, sizeof(FreeBlock)));
  return block;
}

void pool_free(void* block, std::size_t bytes) noexcept {
  const SizeClass size = get_size_class(bytes);
  Pool& local_pool = pool;
  if (local_pool.state == Pool::uninitialized) register_thread_cleanup();
  local_pool.used_bytes -= std::min(local_pool.used_bytes, size.bytes);  // another thread may have allocated the block
  local_pool.free_lists[size.index] = new (block) FreeBlock{local_pool.free_lists[size.index]};
  local_pool.stats.idle_bytes += size.bytes;
  ASAN_POISON_MEMORY_REGION(local_pool.free_lists[size.index] + 1, size.bytes - sizeof(FreeBlock));
  if (local_pool.stats.idle_bytes > local_pool.get_idle_limit() || local_pool.state == Pool::destroyed)
    release_memory();
}

void release_memory() noexcept {
  for (FreeBlock*& head : pool.free_lists) {
    while (head != nullptr) std::free(std::exchange(head, head->next));
  }
  pool.stats.idle_bytes = 0;
}

MemoryStats memory_stats() { return pool.stats; }

}  // namespace luge

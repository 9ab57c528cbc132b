#include <thread>

#include "support/support.hpp"

TEST_CASE("pool_allocate: blocks are aligned and reused") {
  for (const std::size_t bytes : {0, 1, 64, 65, 1000, 5'000'000}) {
    void* block = pool_allocate(bytes);
    CHECK(reinterpret_cast<std::uintptr_t>(block) % 64 == 0);
    pool_free(block, bytes);
    const Scratch<char> reused(bytes + (bytes == 0 ? 1 : 0));
    CHECK(reused.data() == block);
  }
}

TEST_CASE("pool_allocate: memory stays bounded over forward passes with varying shapes and no backward pass") {
  std::size_t warm_allocations = 0;
  MemoryStats stats;
  std::thread([&] {
    const nn::Linear layer{8, 8};
    for (Index pass = 0; pass < 10'000; ++pass) {
      if (pass == 5000) warm_allocations = memory_stats().system_allocations;
      relu(layer(Tensor::empty({1 + pass * 7 % 1000, 8})));
    }
    stats = memory_stats();
  }).join();
  CHECK(stats.system_allocations == warm_allocations);
  CHECK(stats.idle_bytes < 1'000'000);
}

TEST_CASE("pool_free: a thread that only frees other threads' tensors caches a bounded amount") {
  Tensors tensors;
  for (int i = 0; i < 100; ++i) tensors.push_back(Tensor::empty({1'000'000}, u8));
  std::size_t idle_bytes = 0;
  std::thread([&] {
    tensors.clear();
    idle_bytes = memory_stats().idle_bytes;
  }).join();
  CHECK(idle_bytes < 20'000'000);
}

TEST_CASE("zeros: rejects negative, overflowing and unallocatable sizes") {
  CHECK_THROWS_ERROR(zeros({2, -3}), "[2, -3]", "negative");
  CHECK_THROWS_ERROR(zeros({Index{1} << 40, Index{1} << 40}), "too large");
  CHECK_THROWS_ERROR(zeros({Index{1} << 52}), "out of memory");
}

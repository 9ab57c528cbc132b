#include <sys/mman.h>
#include <unistd.h>

#include <thread>

#include "support/support.hpp"

namespace {

nn::Sequential make_network() {
  return nn::Sequential{nn::Linear{37, 1024},   nn::Tanh{}, nn::Dropout{0.5},
                        nn::Linear{1024, 1024}, nn::ReLU{}, nn::Linear{1024, 3}};
}

Index count_process_threads() { return count_entries("/proc/self/task"); }

}  // namespace

TEST_CASE("predict: concurrent calls share one const model that is in training mode") {
  nn::Sequential model = make_network();
  const Tensor inputs = randn({8, 37});
  model.eval();
  const Tensor expected = detach(model(inputs));
  model.train();
  std::vector<float> outputs(24);
  {
    std::array<std::jthread, 8> callers;
    for (Index row = 0; row < 8; ++row) {
      callers[row] = std::jthread([&, row, &shared = std::as_const(model)] {
        for (int iteration = 0; iteration < 20; ++iteration)
          predict(shared, {1, 37}, inputs.values<float>().subspan(row * 37, 37),
                  std::span(outputs).subspan(row * 3, 3));
      });
    }
  }
  CHECK(is_close(tensor({8, 3}, outputs), expected, 1e-5));
  CHECK(!predict(model, inputs).requires_grad());
  CHECK(model.is_training());
}

TEST_CASE("predict: a batch of one starts no thread, and makes no system allocation after the first call") {
  const nn::Sequential model = make_network();
  const Tensor single_sample = randn({1, 37});
  const Tensor batch = randn({64, 37});
  std::array<float, 3> output{};
  run_with_threads(4, [&] {  // a new thread pool, which starts its threads on first use
    const Index initial_thread_count = count_process_threads();
    predict(model, {1, 37}, single_sample.values<float>(), output);
    const std::size_t allocations = memory_stats().system_allocations;
    predict(model, {1, 37}, single_sample.values<float>(), output);
    predict(model, single_sample);
    CHECK(memory_stats().system_allocations == allocations);
    CHECK(count_process_threads() <= initial_thread_count);
    predict(model, batch);
    CHECK(count_process_threads() > initial_thread_count);
  });
}

TEST_CASE("predict: does not write to the input buffer or read past its end") {
  const auto page_size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  auto* pages = static_cast<char*>(mmap(nullptr, 2 * page_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(pages + page_size, page_size, PROT_NONE);
  for (const Index rows : {1, 3, 13}) {
    const nn::Sequential model{nn::Linear{37, 5}};
    const std::span input(reinterpret_cast<const float*>(pages + page_size) - rows * 37, rows * 37);
    for_each_simd(
        [&] { CHECK(is_bitwise_equal(predict(model, borrow({rows, 37}, input)), predict(model, zeros({rows, 37})))); });
  }
  munmap(pages, 2 * page_size);
}

TEST_CASE("borrow: the memory is read-only, and neither variable nor predict aliases it") {
  std::vector<float> values{1, 2};
  Tensor borrowed = borrow<float>({1, 2}, values);
  CHECK(borrowed.data<float>() == values.data());
  CHECK_THROWS_ERROR(reshape(borrowed, {2}).assign(ones({2})), "read-only");
  CHECK(variable(borrow<float>({2}, values)).data<float>() != values.data());
  CHECK(predict(nn::Flatten{}, borrowed).data<float>() != values.data());
  CHECK_THROWS_ERROR((borrow<float>({3}, values)), "[3]", "got 2");
  CHECK_THROWS_ERROR((predict(nn::Linear{2, 3}, {1, 2}, values, values)), "[1, 3]", "2 values");
}

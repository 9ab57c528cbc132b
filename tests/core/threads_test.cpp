#include <algorithm>
#include <atomic>
#include <latch>
#include <set>
#include <thread>

#include "support/process.hpp"

namespace {

bool visits_each_item_once(Index count, Index grain) {
  std::vector<std::atomic<int>> visits(count);
  parallel_for(count, grain, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) visits[i] += end - begin <= grain ? 1 : 2;
  });
  return std::ranges::all_of(visits, [](const auto& visit_count) { return visit_count == 1; });
}

// Runs each of `count` tasks on a separate thread.
void run_on_every_thread(int count, FunctionRef<void(Index)> task) {
  run_with_threads(count, [&] {
    std::latch started(count);
    parallel_tasks(count, [&](Index index) {
      started.arrive_and_wait();
      task(index);
    });
  });
}

}  // namespace

TEST_CASE("parallel_for: visits each item once, on any number of threads") {
  for (const int threads : {1, 2, 5}) {
    run_with_threads(threads, [] {
      for (const Index count : {0, 1, 63, 64, 65, 1001}) {
        for (const Index grain : {1, 7, 64}) CHECK(visits_each_item_once(count, grain));
      }
    });
  }
}

TEST_CASE("parallel_tasks: calls may nest, run concurrently and throw") {
  run_with_threads(3, [] {
    std::atomic<int> success_count = 0;
    const auto run_nested = [&] {
      parallel_tasks(20, [&](Index) { success_count += visits_each_item_once(100, 3) ? 1 : 0; });
    };
    std::thread other(run_nested);
    run_nested();
    other.join();
    CHECK(success_count == 40);
    CHECK_THROWS_ERROR(parallel_tasks(9, [](Index task) { require(task != 8, "task {}", task); }), "task 8");
    CHECK(visits_each_item_once(100, 3));
  });
}

TEST_CASE("parallel_for: works in a forked child") {
  run_with_threads(2, [] {
    CHECK(visits_each_item_once(100, 3));
    CHECK(wait_for_success(
        run_in_child_process([] { require(visits_each_item_once(100, 3), "an item was missed or repeated"); })));
  });
}

TEST_CASE("FlushDenormals: applies to worker threads too, and only within its scope") {
  const Tensor tiny = full({200'000}, 1e-30);
  run_with_threads(2, [&] {
    const Tensor flushed = [&] {
      const FlushDenormals flush;
      return tiny * 1e-10;
    }();
    CHECK(max(flushed).item() == 0);
    CHECK(min(tiny * 1e-10).item() > 0);
  });
}

TEST_CASE("set_thread_count: a change during parallel work takes effect at the next call") {
  run_with_threads(3, [] {
    std::atomic<int> finished_count = 0;
    std::latch started(3);
    parallel_tasks(3, [&](Index) {
      started.arrive_and_wait();
      set_thread_count(5);
      ++finished_count;
    });
    CHECK(finished_count == 3);
    std::latch five_started(5);  // is released only if the pool has grown
    parallel_tasks(5, [&](Index) { five_started.arrive_and_wait(); });

    std::jthread resizer([](const std::stop_token& stop) {
      for (int count = 0; !stop.stop_requested(); ++count) {
        set_thread_count(1 + count % 4);
        std::this_thread::yield();
      }
    });
    for (int repetition = 0; repetition < 200; ++repetition) CHECK(visits_each_item_once(100, 3));
  });
}

TEST_CASE("parallel_tasks: tasks inherit NoGrad and Inference, and workers do not keep them") {
  const nn::Dropout layer{0.5};
  const Tensor weight = variable(ones({1}));
  const auto count_modes = [&] {
    std::atomic<int> recording_count = 0, training_count = 0;
    run_on_every_thread(3, [&](Index) {
      recording_count += (2 * weight).requires_grad() ? 1 : 0;
      training_count += layer.is_training() ? 1 : 0;
    });
    return std::array{recording_count.load(), training_count.load()};
  };
  {
    const NoGrad no_grad;
    CHECK(count_modes() == std::array{0, 3});
  }
  {
    const nn::Inference inference;
    CHECK(count_modes() == std::array{0, 0});
  }
  CHECK(count_modes() == std::array{3, 3});
}

TEST_CASE("parallel_tasks: random numbers depend on the seed and the task index, not on the thread") {
  const auto sample = [](const auto& run) {
    seed(7);
    std::vector<std::uint64_t> keys(13);
    for (const Index offset : {0, 6}) {
      run([&](Index task) {
        parallel_tasks(2, [&](Index inner) { keys[offset + 2 * task + inner] = next_random_stream().key; });
      });
    }
    keys.back() = next_random_stream().key;
    return keys;
  };
  const auto expected = sample([](const auto& task) { run_with_threads(1, [&] { parallel_tasks(3, task); }); });
  CHECK(sample([](const auto& task) { run_on_every_thread(3, task); }) == expected);
  CHECK(std::set(expected.begin(), expected.end()).size() == expected.size());

  const RandomState before = random_state();
  run_on_every_thread(2, [](Index) {});
  CHECK(random_state().draws == before.draws);
}

#include <algorithm>
#include <atomic>
#include <thread>

#include "support/support.hpp"

TEST_CASE("Loader: a pass reads each sample once, in a seeded order, and ends with a short batch") {
  const data::InMemory samples{arange(10), 2 * arange(10)};
  const auto get_visit_order = [&](std::uint64_t key) {
    Tensors inputs;
    for (const Batch& batch : data::Loader{samples, {.batch_size = 4, .random = RandomStream{key}}}) {
      CHECK(is_bitwise_equal(batch.target, 2 * batch.input));
      inputs.push_back(batch.input);
    }
    CHECK(inputs.back().size(0) == 2);
    return cat(inputs).to_vector<Index>();
  };
  CHECK(get_visit_order(1) == get_visit_order(1));
  CHECK(get_visit_order(1) != get_visit_order(2));
  CHECK(std::ranges::is_permutation(get_visit_order(1), arange(10).to_vector<Index>()));
}

TEST_CASE("default_batch_size: a power of two from 64 to 512, or all samples if there are fewer") {
  CHECK(data::default_batch_size(63) == 63);
  CHECK(data::default_batch_size(1999) == 64);
  CHECK(data::default_batch_size(2000) == 64);
  CHECK(data::default_batch_size(60'000) == 128);
  CHECK(data::default_batch_size(10'000'000) == 512);
}

TEST_CASE("InMemory, Loader: reject mismatched sample counts and out-of-range rows") {
  CHECK_THROWS_ERROR(data::InMemory(zeros({3, 2}), zeros({4})), "[3, 2]", "[4]");
  const data::InMemory samples{zeros({3, 2})};
  CHECK_THROWS_ERROR(data::Loader(samples, {.order = std::vector<Index>{0, 3}}), "row 3");
}

TEST_CASE("Samples: stacks the samples, and the error for a shape mismatch names the row") {
  const data::Samples dataset{9, [](Index row) { return Batch{full({row < 8 ? 2 : 3}, row), full({}, -row, i64)}; }};
  const Batch batch = dataset.batch(std::vector<Index>{4, 1});
  CHECK(is_bitwise_equal(batch.input, tensor<float>({2, 2}, {4, 4, 1, 1})));
  CHECK(is_bitwise_equal(batch.target, make_labels({-4, -1})));
  CHECK_THROWS_ERROR(dataset.batch(std::vector<Index>{4, 8}), "row 8", "[3]", "[2]");
}

namespace {

struct PrefetchedDataset final : Dataset {
  Index size() const override { return 20; }
  Index prefetch() const override { return 2; }
  Batch batch(std::span<const Index> rows) const override {
    require(rows[0] != damaged_row, "row {} is damaged", damaged_row);
    const auto reader_id = std::this_thread::get_id();
    parallel_tasks(64, [&](Index) {
      std::this_thread::yield();
      if (std::this_thread::get_id() != reader_id) used_pool = true;
    });
    ++read_count;
    read_count.notify_all();
    return {tensor({rows.size()}, rows)};
  }

  Index damaged_row = -1;
  mutable std::atomic<int> read_count = 0;
  mutable std::atomic<bool> used_pool = false;
};

}  // namespace

TEST_CASE("Loader: prefetching returns the same batches from any start index, and does not use the thread pool") {
  const PrefetchedDataset dataset;
  const data::Loader loader(dataset, {.batch_size = 3, .random = RandomStream{1}});
  const Tensor order = tensor({20}, RandomStream{1}.fork(0).permutation(20));
  for (Index start_index = 0; start_index <= loader.size(); ++start_index) {
    Index batch_index = start_index;
    for (const Batch& batch : loader.from(start_index)) {
      CHECK(is_bitwise_equal(batch.input, slice(order, 0, 3 * batch_index, 3 * batch_index + 3)));
      ++batch_index;
    }
    CHECK(batch_index == 7);
    if (start_index == 0) CHECK_FALSE(dataset.used_pool);
  }
  CHECK_THROWS_ERROR(loader.from(8), "batch 8 of 7");
}

TEST_CASE("Loader: prefetches exactly prefetch() batches, and stops when the loop exits") {
  const PrefetchedDataset dataset;
  for ([[maybe_unused]] const Batch& batch : data::Loader(dataset, {.batch_size = 1})) {
    for (int observed_count = 0; observed_count < 3; observed_count = dataset.read_count)
      dataset.read_count.wait(observed_count);
    break;
  }
  CHECK(dataset.read_count == 3);
}

TEST_CASE("Loader: an exception from a prefetched batch is rethrown at that batch") {
  PrefetchedDataset dataset;
  dataset.damaged_row = 5;
  Index delivered_count = 0;
  const auto run_pass = [&] {
    for (const Batch& batch : data::Loader(dataset, {.batch_size = 1})) delivered_count += batch.size();
  };
  CHECK_THROWS_ERROR(run_pass(), "row 5 is damaged");
  CHECK(delivered_count == 5);
}

TEST_CASE("Samples: copies each sample if the function reuses its buffer") {
  std::vector<Index> buffer(1);
  const data::Samples samples{3, [&](Index row) {
                                buffer[0] = row;
                                return Batch{borrow<Index>({}, buffer)};
                              }};
  CHECK(is_bitwise_equal(samples.batch(std::vector<Index>{0, 1, 2}).input, make_labels({0, 1, 2})));
}

TEST_CASE("Loader: a dataset's random values under prefetching do not depend on the start index") {
  struct NoiseDataset : Dataset {
    Index size() const override { return 4; }
    Batch batch(std::span<const Index> rows) const override { return {randn({rows.size()})}; }
    Index prefetch() const override { return 2; }
  } noise;
  const data::Loader loader{noise, {.batch_size = 1, .random = RandomStream{1}}};
  Tensors uninterrupted, resumed;
  for (const Batch& batch : loader) uninterrupted.push_back(batch.input);
  for (const Batch& batch : loader.from(2)) resumed.push_back(batch.input);
  CHECK(is_bitwise_equal(cat(resumed), slice(cat(uninterrupted), 0, 2)));
  CHECK(!is_bitwise_equal(uninterrupted[0], uninterrupted[1]));
}

TEST_CASE("Loader: the shares partition a batch, and each reads only its own rows") {
  std::vector<Index> read_rows;
  const data::Samples dataset{9, [&](Index row) {
                                read_rows.push_back(row);
                                return Batch{full({}, row), rand({})};
                              }};
  const RandomStream random{5};
  const data::Loader unsharded{dataset, {.batch_size = 7, .random = random}};
  const auto read_shard = [&](Index index, Index batch_index) {
    return data::Loader{dataset, {.batch_size = 7, .random = random, .share = {index, 3}}}[batch_index];
  };
  const Batch a = read_shard(0, 0), b = read_shard(1, 0), c = read_shard(2, 0);
  CHECK(read_rows.size() == 7);
  CHECK((a.size() == 3 && b.size() == 2 && c.size() == 2));
  CHECK(is_bitwise_equal(cat({a.input, b.input, c.input}), unsharded[0].input));
  CHECK_FALSE(is_bitwise_equal(b.target, c.target));
  CHECK(is_bitwise_equal(cat({read_shard(0, 1).input, read_shard(1, 1).input}), unsharded[1].input));
  CHECK_FALSE(read_shard(2, 1).input.defined());
  CHECK_THROWS_ERROR(read_shard(3, 0), "share index 3 is out of range [0, 3)");
}

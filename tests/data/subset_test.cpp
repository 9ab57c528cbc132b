#include <algorithm>
#include <cmath>

#include "support/support.hpp"

namespace {

std::vector<Index> read_inputs(const Dataset& dataset) {
  return data::Loader(dataset, {.batch_size = dataset.size()})[0].input.to_vector<Index>();
}

}  // namespace

TEST_CASE("Subset: reads the selected rows, and keeps a temporary source alive") {
  const data::Subset subset{data::InMemory{10 * arange(6)}, {5, 0, 3}};
  CHECK(read_inputs(subset) == std::vector<Index>{50, 0, 30});
  CHECK(read_inputs(data::Subset{std::cref<Dataset>(subset), {2, 0}}) == std::vector<Index>{30, 50});
  CHECK_THROWS_ERROR((data::Subset{subset, {3}}), "row 3", "[0, 3)");
  CHECK_THROWS_ERROR(subset.batch(std::vector<Index>{-1}), "row -1");
}

TEST_CASE("split: partitions the samples, and depends only on its own seed") {
  const data::InMemory samples{arange(103)};
  const auto [train, test] = data::split(samples, {.seed = 4});
  CHECK(test.size() == 21);
  std::vector<Index> merged_rows;
  std::ranges::merge(read_inputs(train), read_inputs(test), std::back_inserter(merged_rows));
  CHECK(merged_rows == read_inputs(samples));
  seed(99);
  CHECK(data::split(samples, {.seed = 4}).test.rows() == test.rows());
  CHECK(data::split(samples, {.seed = 5}).test.rows() != test.rows());
}

TEST_CASE("split_rows: neither part is empty") {
  CHECK(data::split_rows(2, {.test = 0.01}).test.size() == 1);
  CHECK(data::split_rows(2, {.test = 0.99}).train.size() == 1);
  CHECK_THROWS_ERROR(data::split_rows(1), "at least 2");
  CHECK_THROWS_ERROR(data::split_rows(9, {.test = 1}), "test");
  CHECK_THROWS_ERROR(data::split_rows(3, {.stratify = make_labels({0, 1, 2})}), "only one sample");
  CHECK_THROWS_ERROR(data::split_rows(3, {.stratify = make_labels({0, 1})}), "[3]", "[2]");
}

TEST_CASE("split_rows: stratification holds out the fraction of each class, and keeps a training sample of each") {
  for (std::uint64_t key = 0; key < 100; ++key) {
    const RandomStream random{key};
    std::vector<Index> classes(10, 0);
    for (Index label = 1; label < 6; ++label) classes.insert(classes.end(), 1 + random.below(label, 30), label);
    const double test_fraction = 0.05 + 0.9 * random.uniform<double>(0);
    const auto parts = data::split_rows(
        std::ssize(classes), {.test = test_fraction, .seed = key, .stratify = tensor({classes.size()}, classes)});
    for (Index label = 0; label < 6; ++label) {
      const auto class_size = std::ranges::count(classes, label);
      const auto held_out_count = std::ranges::count(parts.test, label, [&](Index row) { return classes[row]; });
      CHECK(std::abs(held_out_count - test_fraction * class_size) <= 1);
      CHECK(held_out_count < class_size);
    }
  }
}

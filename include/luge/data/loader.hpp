#pragma once

#include <limits>
#include <optional>
#include <vector>

#include <luge/data/dataset.hpp>

namespace luge::data {

/// The `batch_size` of full-batch gradient descent: all samples in one batch.
inline constexpr Index full_batch = std::numeric_limits<Index>::max();

/// A power of two from 64 to 512 that grows with the dataset, or `sample_count` if that is less.
Index default_batch_size(Index sample_count);

/// One of `count` contiguous shards whose sizes differ by at most 1. The larger shards come first.
struct Share {
  Index index = 0;
  Index count = 1;

  /// The shard's half-open index range among `total` elements.
  std::pair<Index, Index> of(Index total) const;
};

struct LoaderOptions {
  std::optional<Index> batch_size{};
  /// Makes this a training pass: the RNG for shuffling and for the dataset's augmentation.
  std::optional<RandomStream> random{};
  /// The rows to read, instead of all rows in sequential or shuffled order.
  std::optional<std::vector<Index>> order{};
  /// Reads only this shard of each batch. If the shard is empty, the batch's input is undefined.
  Share share{};
};

class Prefetcher;

/// One pass over a dataset, which must outlive it. The last batch may be short.
///
///     for (const Batch& batch : data::Loader{train, {.batch_size = 64, .random = next_random_stream()}}) ...
class Loader {
 public:
  explicit Loader(const Dataset& dataset, LoaderOptions options = {});
  Loader(const Dataset&& dataset, LoaderOptions options = {}) = delete;

  /// The number of batches.
  Index size() const { return ceil_div(samples(), batch_size_); }
  Index samples() const { return std::ssize(order_); }
  Batch operator[](Index batch_index) const;

  /// Prefetches if `Dataset::prefetch()` is positive, until the iterator's last copy is destroyed.
  struct Iterator {
    const Loader* loader;
    Index position;
    std::shared_ptr<Prefetcher> ahead{};

    Batch operator*() const;
    void operator++() { ++position; }
    bool operator==(const Iterator& other) const { return position == other.position; }
  };

  struct Range {
    const Loader* loader;
    Index first;

    Iterator begin() const;
    Iterator end() const { return {loader, loader->size()}; }
  };

  /// The batches from `batch_index` on, identical to those of a full pass: for resuming in mid-epoch.
  Range from(Index batch_index) const&;
  Range from(Index batch_index) const&& = delete;

  Iterator begin() const { return from(0).begin(); }
  Iterator end() const { return from(0).end(); }

 private:
  const Dataset& dataset_;
  Index batch_size_;
  std::optional<RandomStream> random_;
  Share share_;
  std::vector<Index> order_;
};

}  // namespace luge::data

#include <algorithm>
#include <bit>
#include <numeric>

#include <luge/data/loader.hpp>

#include "core/scope_exit.hpp"
#include "data/prefetcher.hpp"

namespace luge::data {

Index default_batch_size(Index sample_count) {
  const auto scaled = static_cast<Index>(std::bit_floor<std::uint64_t>(sample_count / 256));
  return std::min(sample_count, std::clamp<Index>(scaled, 64, 512));
}

std::pair<Index, Index> Share::of(Index total) const {
  const auto get_offset = [&](Index shard) { return total / count * shard + std::min(shard, total % count); };
  return {get_offset(index), get_offset(index + 1)};
}

Loader::Loader(const Dataset& dataset, LoaderOptions options)
    : dataset_(dataset),
      batch_size_(options.batch_size.value_or(default_batch_size(dataset.size()))),
      random_(options.random),
      share_(options.share) {
  require(share_.index >= 0 && share_.index < share_.count, "share index {} is out of range [0, {})", share_.index,
          share_.count);
  const Index count = dataset.size();
  require(count > 0, "the dataset is empty");
  require(batch_size_ > 0, "batch_size must be positive, got {}", batch_size_);
  if (options.order) {
    order_ = std::move(*options.order);
    require(!order_.empty(), "the option 'order' is empty");
    for (const Index row : order_)
      require(row >= 0 && row < count, "row {} in the option 'order' is out of range [0, {})", row, count);
  } else if (random_) {
    order_ = random_->fork(0).permutation(count);
  } else {
    order_.resize(count);
    std::iota(order_.begin(), order_.end(), 0);
  }
  batch_size_ = std::min(batch_size_, samples());
}

Batch Loader::operator[](Index batch_index) const {
  require(batch_index >= 0 && batch_index < size(), "batch index {} is out of range [0, {})", batch_index, size());
  const Index first = batch_index * batch_size_;
  const auto [begin, end] = share_.of(std::min(batch_size_, samples() - first));
  const auto rows = std::span(order_).subspan(first + begin, end - begin);
  if (rows.empty()) return {};
  RandomStream random = random_.value_or(RandomStream{}).fork(1 + batch_index);
  if (share_.index > 0) random = RandomStream{~random.key}.fork(share_.index);
  // A dataset may use the thread's RNG. On the prefetch thread, its state must depend only on the batch, or a resumed
  // run would differ. Shards must not sample the same values either.
  const bool overrides_rng = random_ && (dataset_.prefetch() > 0 || share_.count > 1);
  const ScopeExit restore_rng{[overrides_rng, previous = random_state()] {
    if (overrides_rng) set_random_state(previous);
  }};
  if (overrides_rng) set_random_state({.seed = ~random.key});
  Batch batch = random_ ? dataset_.training_batch(rows, random) : dataset_.batch(rows);
  require(batch.input.rank() > 0 && batch.size() == std::ssize(rows),
          "the dataset returned inputs of shape {} for {} rows", batch.input.shape(), rows.size());
  return batch;
}

Loader::Range Loader::from(Index batch_index) const& {
  require(batch_index >= 0 && batch_index <= size(), "cannot start at batch {} of {}", batch_index, size());
  return {this, batch_index};
}

Loader::Iterator Loader::Range::begin() const {
  const Index depth = std::min(loader->dataset_.prefetch(), loader->size() - first - 1);
  return {loader, first, depth > 0 ? Prefetcher::start(*loader, first, depth) : nullptr};
}

Batch Loader::Iterator::operator*() const { return ahead ? ahead->get_batch(position) : (*loader)[position]; }

}  // namespace luge::data

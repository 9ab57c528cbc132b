#include <algorithm>
#include <cmath>
#include <map>

#include <luge/core/settings.hpp>
#include <luge/data/subset.hpp>

namespace luge::data {
namespace {

struct Stratum {
  Index size = 0;
  Index held_out_count = 0;
};

// Distributes `total` held-out samples by the largest remainder method. Ties are broken by the order of `strata`.
void allocate_by_stratum(Index total, double fraction, std::vector<Stratum*> strata) {
  const auto compute_remainder = [&](const Stratum* stratum) {
    return fraction * static_cast<double>(stratum->size) - static_cast<double>(stratum->held_out_count);
  };
  for (Stratum* stratum : strata) {
    stratum->held_out_count = std::min(static_cast<Index>(compute_remainder(stratum)), stratum->size - 1);
    total -= stratum->held_out_count;
  }
  std::ranges::stable_sort(strata, std::greater{}, compute_remainder);
  for (Stratum* stratum : strata) {
    if (total > 0 && stratum->held_out_count + 1 < stratum->size) ++stratum->held_out_count, --total;
  }
}

}  // namespace

Subset::Subset(Source source, std::vector<Index> rows) : source_(std::move(source)), rows_(std::move(rows)) {
  const Index count = source_->size();
  for (const Index row : rows_) require(row >= 0 && row < count, "Subset: row {} is out of range [0, {})", row, count);
}

std::vector<Index> Subset::map_to_source_rows(std::span<const Index> rows) const {
  std::vector<Index> result(rows.begin(), rows.end());
  for (Index& row : result) {
    require(row >= 0 && row < size(), "Subset: row {} is out of range [0, {})", row, size());
    row = rows_[row];
  }
  return result;
}

TrainAndTest<std::vector<Index>> split_rows(Index count, const SplitOptions& options) {
  CheckSettings("split").positive("test", options.test).below_one("test", options.test);
  require(count >= 2, "split: expected at least 2 samples, got {}", count);
  const Tensor& stratify = options.stratify;
  require(
      !stratify.defined() || (stratify.shape() == Shape{count} && (stratify.dtype() == i64 || stratify.dtype() == u8)),
      "split: stratify must be int64 labels [{}], got {} {}", count, stratify.dtype(), stratify.shape());
  const std::vector<Index> labels = stratify.defined() ? stratify.to_vector<Index>() : std::vector<Index>(count);

  // A dedicated fork, so that the split is independent of other users of the same seed.
  const std::vector<Index> order = RandomStream{options.seed}.fork(0x5B117).permutation(count);
  std::map<Index, Stratum> by_label;
  std::vector<Stratum*> strata;
  for (const Index row : order) {
    Stratum& stratum = by_label[labels[row]];
    if (stratum.size++ == 0) strata.push_back(&stratum);
  }
  allocate_by_stratum(std::max<Index>(1, std::llround(options.test * static_cast<double>(count))), options.test,
                      strata);

  std::vector<bool> is_held_out(count);
  for (const Index row : order) is_held_out[row] = by_label[labels[row]].held_out_count-- > 0;
  TrainAndTest<std::vector<Index>> parts;
  for (Index row = 0; row < count; ++row) (is_held_out[row] ? parts.test : parts.train).push_back(row);
  require(!parts.test.empty(), "split: each class has only one sample, so none can be held out");
  return parts;
}

TrainAndTest<Subset> split(const Source& source, const SplitOptions& options) {
  auto [train, test] = split_rows(source->size(), options);
  return {{source, std::move(train)}, {source, std::move(test)}};
}

}  // namespace luge::data

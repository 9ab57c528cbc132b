#pragma once

#include <vector>

#include <luge/data/dataset.hpp>

namespace luge::data {

/// The samples at `rows` of a dataset, in that order.
class Subset final : public Dataset {
 public:
  Subset(Source source, std::vector<Index> rows);

  Index size() const override { return std::ssize(rows_); }
  Batch batch(std::span<const Index> rows) const override { return source_->batch(map_to_source_rows(rows)); }
  Batch training_batch(std::span<const Index> rows, RandomStream random) const override {
    return source_->training_batch(map_to_source_rows(rows), random);
  }
  Index prefetch() const override { return source_->prefetch(); }
  const std::vector<std::string>& class_names() const override { return source_->class_names(); }

  const std::vector<Index>& rows() const { return rows_; }

 private:
  std::vector<Index> map_to_source_rows(std::span<const Index> rows) const;

  Source source_;
  std::vector<Index> rows_;
};

struct SplitOptions {
  double test = 0.2;  ///< The held-out fraction, rounded to a sample count. Neither part is ever empty.
  /// The split depends on this seed and not on `luge::seed`, so other RNG use cannot move a test sample into training.
  std::uint64_t seed = 0;
  /// An int64 label per sample. Each class then contributes the fraction `test`, to within one sample, and keeps at
  /// least one training sample.
  Tensor stratify{};
};

/// Splits the rows `[0, count)` into two random parts, each in ascending order.
TrainAndTest<std::vector<Index>> split_rows(Index count, const SplitOptions& options = {});

///     const auto [train, validation] = data::split(images, {.test = 0.1, .stratify = images.labels()});
TrainAndTest<Subset> split(const Source& source, const SplitOptions& options = {});

}  // namespace luge::data

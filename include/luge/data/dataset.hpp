#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <luge/autograd/tensor.hpp>
#include <luge/core/random.hpp>

namespace luge {

/// Samples stacked along the first axis of each tensor. Only `input` is required.
struct Batch {
  Tensor input;
  Tensor target{};
  Tensor weight{};   ///< `[n]`: the weight of each sample.
  Tensors extras{};  ///< Additional inputs or targets, for a loss that takes the whole batch.

  Index size() const { return input.size(0); }

  /// Returns the batch of `function(tensor)` for each defined tensor.
  Batch map(const auto& function) const {
    const auto apply_if_defined = [&](const Tensor& x) { return x.defined() ? function(x) : x; };
    Batch result{apply_if_defined(input), apply_if_defined(target), apply_if_defined(weight)};
    for (const Tensor& extra : extras) result.extras.push_back(apply_if_defined(extra));
    return result;
  }
};

/// Samples with random access.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual Index size() const = 0;
  /// Returns the samples at `rows`, each of which is in [0, size).
  virtual Batch batch(std::span<const Index> rows) const = 0;
  /// The batch for training. Augmentation must use only `random` as its RNG, so that runs are reproducible.
  virtual Batch training_batch(std::span<const Index> rows, RandomStream /*random*/) const { return batch(rows); }
  /// The number of batches that a Loader prefetches on a background thread, which helps if reading is I/O-bound. A
  /// dataset that returns more than 0 must be safe to read from several threads.
  virtual Index prefetch() const { return 0; }
  /// The name of each label, if the targets are named classes. The Trainer matches them against those of training.
  virtual const std::vector<std::string>& class_names() const;
};

namespace data {

template <class DatasetType>
struct TrainAndTest {
  DatasetType train;
  DatasetType test;
};

/// The underlying dataset of a view: taken by value, shared as a `std::shared_ptr`, or borrowed with `std::cref`.
/// Copies of luge's built-in datasets share their samples.
class Source {
 public:
  template <std::derived_from<Dataset> DatasetType>
  Source(DatasetType dataset) : dataset_(std::make_shared<DatasetType>(std::move(dataset))) {}

  template <std::derived_from<Dataset> DatasetType>
  Source(std::shared_ptr<DatasetType> dataset) : dataset_(std::move(dataset)) {
    require(dataset_ != nullptr, "expected a dataset, got a null pointer");
  }

  template <std::derived_from<Dataset> DatasetType>
  Source(std::reference_wrapper<DatasetType> dataset) : dataset_(std::shared_ptr<void>(), &dataset.get()) {}

  const Dataset& operator*() const { return *dataset_; }
  const Dataset* operator->() const { return dataset_.get(); }

 private:
  std::shared_ptr<const Dataset> dataset_;
};

/// Samples that a function returns one at a time, with no batch axis.
///
///     data::Samples squares{100, [](Index row) { return Batch{full({1}, row), full({1}, row * row)}; }};
class Samples final : public Dataset {
 public:
  Samples(Index count, std::function<Batch(Index row)> get_sample);

  Index size() const override { return count_; }
  Batch batch(std::span<const Index> rows) const override;

 private:
  Index count_;
  std::function<Batch(Index)> get_sample_;
};

/// Tensors whose first axis indexes the samples. They are shared, not copied.
class InMemory final : public Dataset {
 public:
  explicit InMemory(const Batch& samples);
  explicit InMemory(const Tensor& inputs, const Tensor& targets = {}) : InMemory(Batch{inputs, targets}) {}

  Index size() const override { return samples_.size(); }
  Batch batch(std::span<const Index> rows) const override;

 private:
  Batch samples_;
};

/// Images stored as uint8 `[n, channels, height, width]`, with int64 labels. Batches are float32 in 0..1.
class Images final : public Dataset {
 public:
  Images(const Tensor& pixels, const Tensor& labels);

  Index size() const override { return bytes_.size(); }
  Batch batch(std::span<const Index> rows) const override;

  /// `[channels, height, width]`
  const Shape& image_shape() const { return image_shape_; }
  /// The largest label plus one.
  Index classes() const { return classes_; }
  const Tensor& labels() const { return labels_; }

 private:
  InMemory bytes_;
  Tensor labels_;
  Shape image_shape_;
  Index classes_ = 0;
};

}  // namespace data
}  // namespace luge

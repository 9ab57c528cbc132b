// Each data set numbers its own classes, and a model's outputs follow the numbering of its training data.
#pragma once

#include <luge/data/dataset.hpp>

#include "data/class_names.hpp"

namespace luge {

/// A view of `source`, which must outlive it, in which label `i` is the class `training_names[i]`. It changes nothing
/// if either has no class names. Reading a sample of a class that is not among `training_names` is an error.
class RelabeledDataset final : public Dataset {
 public:
  RelabeledDataset(const Dataset& source, std::vector<std::string> training_names);

  Index size() const override { return source_.size(); }
  Batch batch(std::span<const Index> rows) const override { return map_labels(source_.batch(rows)); }
  Batch training_batch(std::span<const Index> rows, RandomStream random) const override {
    return map_labels(source_.training_batch(rows, random));
  }
  Index prefetch() const override { return source_.prefetch(); }
  const std::vector<std::string>& class_names() const override {
    return names_.empty() ? source_.class_names() : names_;
  }

  /// The first class of the source that is not among `training_names`.
  std::optional<std::string> find_unknown_class() const;

 private:
  Batch map_labels(Batch batch) const;

  const Dataset& source_;
  std::vector<std::string> names_;
  std::vector<std::optional<Index>> labels_;  ///< By the source's label. Empty if no label changes.
};

}  // namespace luge

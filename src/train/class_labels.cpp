#include "train/class_labels.hpp"

#include <algorithm>
#include <cmath>

#include <luge/ops/shape.hpp>

namespace luge {

RelabeledDataset::RelabeledDataset(const Dataset& source, std::vector<std::string> training_names)
    : source_(source), names_(std::move(training_names)) {
  if (names_.empty()) return;
  labels_ = data::match_class_names(source.class_names(), names_);
  Index next_label = 0;
  if (std::ranges::all_of(labels_, [&](std::optional<Index> label) { return label == next_label++; })) labels_.clear();
}

std::optional<std::string> RelabeledDataset::find_unknown_class() const {
  const auto unknown = std::ranges::find(labels_, std::optional<Index>{});
  if (unknown == labels_.end()) return {};
  return source_.class_names()[unknown - labels_.begin()];
}

Batch RelabeledDataset::map_labels(Batch batch) const {
  if (labels_.empty() || !batch.target.defined()) return batch;
  const Tensor& target = batch.target;
  require(!is_floating(target.dtype()) || target.numel() == batch.size(),
          "the data set's classes are numbered differently from those of training, and its {} targets {} are not "
          "labels that can be renumbered. Use the training data's class names, in the same order",
          target.dtype(), target.shape());
  std::vector<double> values = target.to_vector<double>();
  for (double& value : values) {
    // Any other value, such as an ignore_index, is not a class.
    if (!(value >= 0 && value < static_cast<double>(labels_.size()) && value == std::floor(value))) continue;
    const auto label = static_cast<std::size_t>(value);
    require(labels_[label].has_value(), "the data set's class \"{}\" is not one of the {} classes of the training data",
            source_.class_names()[label], names_.size());
    value = static_cast<double>(*labels_[label]);
  }
  batch.target =
      cast(tensor(target.shape(), values), target.dtype() == u8 && names_.size() > 256 ? i64 : target.dtype());
  return batch;
}

}  // namespace luge

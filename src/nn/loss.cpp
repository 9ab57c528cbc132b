#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include <luge/core/random.hpp>
#include <luge/core/settings.hpp>
#include <luge/nn/loss.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

namespace luge::loss {

CrossEntropy::CrossEntropy(CrossEntropyOptions options) : options_(std::move(options)) {
  CheckSettings("CrossEntropy").fraction("label_smoothing", options_.label_smoothing);
  require(options_.reduction == Reduction::mean,
          "CrossEntropy: reduction must be Reduction::mean; call cross_entropy() for another reduction");
}

CrossEntropyOptions CrossEntropy::make_op_options(Reduction reduction) const {
  CrossEntropyOptions options = options_;
  options.reduction = reduction;
  return options;
}

Tensor CrossEntropy::compute(const Tensor& output, const Tensor& target, Reduction reduction) const {
  return cross_entropy(output, target, make_op_options(reduction));
}

double CrossEntropy::batch_weight(const Tensor& target) const {
  const Tensor label_weights = divisors(target);
  return label_weights.defined() ? sum(label_weights).item() : static_cast<double>(target.numel());
}

std::string CrossEntropy::settings() const {
  std::vector<std::string> parts;
  if (options_.label_smoothing != 0) parts.push_back(fmt::format("label_smoothing {}", options_.label_smoothing));
  if (options_.ignore_index) parts.push_back(fmt::format("ignore_index {}", *options_.ignore_index));
  if (options_.weight.defined()) {
    const std::vector<double> weights = options_.weight.to_vector<double>();
    RandomStream hash;
    for (const double weight : weights) hash = hash.fork(std::bit_cast<std::uint64_t>(weight));
    parts.push_back(weights.size() <= 10 ? fmt::format("weight [{}]", fmt::join(weights, ", "))
                                         : fmt::format("{} weights with hash {:016x}", weights.size(), hash.key));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

Tensor CrossEntropy::divisors(const Tensor& target) const {
  if (target.dtype() != i64 || (!options_.weight.defined() && !options_.ignore_index)) return {};
  const Tensor weights = options_.weight.defined() ? contiguous(cast(detach(options_.weight), f64)) : zeros({0}, f64);
  const Tensor labels = contiguous(target);
  Tensor label_weights = Tensor::empty(target.shape(), f64);
  std::ranges::transform(labels.values<Index>(), label_weights.mutable_data<double>(), [&](Index label) {
    if (label == options_.ignore_index) return 0.0;
    // `compute` rejects a label that is out of range.
    return label >= 0 && label < weights.numel() ? weights.data<double>()[label] : 1;
  });
  return label_weights;
}

}  // namespace luge::loss

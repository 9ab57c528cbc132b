#include <luge/nn/sequential.hpp>

#include "ops/probability_scope.hpp"

namespace luge::nn {

Sequential& Sequential::add(Owned<Layer> layer) {
  layers_.push_back(std::move(layer));
  return *this;
}

std::size_t Sequential::normalize_index(Index index) const {
  require(index >= -size() && index < size(), "Sequential: layer index {} is out of range [{}, {})", index, -size(),
          size());
  return index < 0 ? index + size() : index;
}

Tensor Sequential::forward(const Tensor& x) const {
  Tensor value = x;
  for (Following following = layers_; !following.empty();) {
    const Layer& layer = *following[0];
    following = following.subspan(1);
    const std::size_t following_count = following.size();
    value = layer(value, following);
    // A fused Sigmoid does not call the op that would track its result.
    if (following.size() < following_count &&
        layers_.rbegin()[following.size()]->as_activation() == Activation::sigmoid)
      value = ProbabilityScope::track_result("Sigmoid", std::move(value));
  }
  return value;
}

void Sequential::visit(Visitor& visitor) {
  for (std::size_t i = 0; i < layers_.size(); ++i) visitor.child(std::to_string(i), *layers_[i]);
}

Shared::Shared(std::shared_ptr<Layer> layer) : layer_(std::move(layer)) {
  require(layer_ != nullptr, "Shared: expected a layer, got a null pointer");
}

}  // namespace luge::nn

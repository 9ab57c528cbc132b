#pragma once

#include <memory>
#include <vector>

#include <luge/nn/module.hpp>

namespace luge::nn {

/// Runs layers in order, and names them `0`, `1`, ...
/// A `Sequential` argument nests, unless it is the only argument, which selects the move constructor.
class Sequential : public Layer {
 public:
  template <std::derived_from<Layer>... Layers>
  explicit Sequential(Layers... layers) {
    (add(std::move(layers)), ...);
  }

  Sequential& add(Owned<Layer> layer);
  /// Replaces the layer at `index`. A negative index counts from the end.
  void replace(Index index, Owned<Layer> layer) { layers_[normalize_index(index)] = std::move(layer); }

  Index size() const { return std::ssize(layers_); }
  Layer& operator[](Index index) { return *layers_[normalize_index(index)]; }
  const Layer& operator[](Index index) const { return *layers_[normalize_index(index)]; }

  /// Returns the layer at `index`, downcast to `LayerType`: `model.at<nn::Linear>(0).weight`.
  template <std::derived_from<Layer> LayerType>
  LayerType& at(Index index) {
    Layer& layer = (*this)[index];
    auto* typed_layer = dynamic_cast<LayerType*>(&layer);
    if (typed_layer == nullptr)
      fail("Sequential: layer {} is a {}, not a {}", index, short_name(typeid(layer)), short_name(typeid(LayerType)));
    return *typed_layer;
  }

  Tensor forward(const Tensor& x) const override;
  void visit(Visitor& visitor) override;

 private:
  std::size_t normalize_index(Index index) const;

  std::vector<Owned<Layer>> layers_;
};

/// Shares one layer within a model: all `Shared` layers with the same pointer use the same weights.
class Shared final : public Layer {
 public:
  explicit Shared(std::shared_ptr<Layer> layer);

  Tensor forward(const Tensor& x) const override { return (*layer_)(x); }
  void visit(Visitor& visitor) override { visitor.child("", *layer_); }

 private:
  std::shared_ptr<Layer> layer_;
};

}  // namespace luge::nn

// Multiplying by a weight of 0 does not remove a NaN, from a loss or from its gradient, nor make a label valid.
// The rows are not removed, since a model or a loss may relate them to each other, as on a graph.
#pragma once

#include <luge/data/dataset.hpp>

namespace luge {

/// The elements of a batch that have weight 0. If there are none, each function returns its argument.
class ZeroWeightMask {
 public:
  explicit ZeroWeightMask(const Tensor& weight);

  /// Replaces the masked elements that are not finite by 0.
  Tensor clean_input(const Tensor& input) const;
  /// Replaces every masked element by the value of an unmasked one, which is valid for the loss.
  Tensor clean_target(const Tensor& target) const;
  /// Replaces only masked elements that are not finite: a function of the Batch may have other uses for the rest.
  Batch clean_batch(Batch batch) const;
  /// `output`, whose gradient is 0 at the masked elements where it would not be finite.
  Tensor clean_gradient(const Tensor& output) const;

 private:
  /// A mask that broadcasts to `x`. It is all false if the weights do not match the axes of `x`.
  Tensor find_masked(const Tensor& x) const;

  Tensor mask_;
};

}  // namespace luge

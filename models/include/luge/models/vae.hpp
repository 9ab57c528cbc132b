#pragma once

#include <luge/nn/sequential.hpp>
#include <luge/ops/distributions.hpp>

namespace luge::models {

struct VaeOptions {
  Index hidden = 400;
  Index code = 16;
};

/// A variational autoencoder (Kingma and Welling, 2014), for samples of `size` values in [0, 1].
class Vae final : public nn::Layer {
 public:
  explicit Vae(Index size, const VaeOptions& options = {});

  /// Returns the reconstruction from the posterior mean, in the shape of `x`.
  Tensor forward(const Tensor& x) const override;
  void visit(nn::Visitor& visitor) override;

  /// The training loss: the negative evidence lower bound per sample, in nats, from one latent sample each.
  Tensor loss(const Tensor& x) const;

  nn::Sequential encoder;  ///< Outputs the posterior means, then the log standard deviations.
  nn::Sequential decoder;  ///< Outputs logits.
};

}  // namespace luge::models

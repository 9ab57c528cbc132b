#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>
#include <luge/models/vae.hpp>

namespace luge::models {

Vae::Vae(Index size, const VaeOptions& options)
    : encoder(mlp({size, options.hidden, 2 * options.code})), decoder(mlp({options.code, options.hidden, size})) {}

Tensor Vae::forward(const Tensor& x) const { return reshape(sigmoid(decoder(chunk(encoder(x), 2, 1)[0])), x.shape()); }

Tensor Vae::loss(const Tensor& x) const {
  const Tensors posterior_parameters = chunk(encoder(x), 2, 1);
  const Normal posterior{posterior_parameters[0], exp(posterior_parameters[1])};
  const Normal prior{zeros({}, x.dtype()), 1};
  const Tensor reconstruction_loss =
      binary_cross_entropy_with_logits(decoder(posterior.rsample()), flatten(x, 1), {.reduction = Reduction::sum});
  return (reconstruction_loss + sum(kl_divergence(posterior, prior))) / x.size(0);
}

void Vae::visit(nn::Visitor& visitor) {
  visitor.child("encoder", encoder);
  visitor.child("decoder", decoder);
}

}  // namespace luge::models

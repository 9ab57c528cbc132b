#include <luge/core/settings.hpp>
#include <luge/nn/embedding.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/index.hpp>

namespace luge::nn {

Embedding::Embedding(Index tokens, Index size) {
  CheckSettings("Embedding").positive("tokens", tokens).positive("size", size);
  weight = variable(randn({tokens, size}));
}

Tensor Embedding::forward(const Tensor& x) const { return index_select(weight, 0, x); }

}  // namespace luge::nn

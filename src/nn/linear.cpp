#include <luge/core/settings.hpp>
#include <luge/nn/init.hpp>
#include <luge/nn/linear.hpp>
#include <luge/ops/matmul.hpp>

#include "nn/format_option.hpp"

namespace luge::nn {

Linear::Linear(Index in, Index out, LinearOptions options) {
  CheckSettings("Linear").positive("in", in).positive("out", out);
  weight = init::default_variable({out, in}, in);
  if (options.bias) bias = init::default_variable({out}, in);
}

Tensor Linear::forward(const Tensor& x) const {
  Following no_layers;
  return forward_fused(x, no_layers);
}

Tensor Linear::forward_fused(const Tensor& x, Following& following) const {
  const Index in = weight.size(1);
  require(x.defined(), "the input is undefined");
  require(x.rank() > 0 && x.shape().back() == in, "expected input [*, {}], got {}", in, x.shape());
  require(x.dtype() == weight.dtype(), "expected {} input, got {}; cast it, or convert the model with to()",
          weight.dtype(), x.dtype());
  return linear(x, weight, bias, take_activation(following));
}

void Linear::visit(Visitor& visitor) {
  visitor.parameter("weight", weight, Role::matrix);
  visitor.parameter("bias", bias, Role::bias);
}

std::string Linear::settings() const {
  return fmt::format("{}, {}{}", weight.size(1), weight.size(0), format_non_default("no bias", !bias.defined()));
}

}  // namespace luge::nn

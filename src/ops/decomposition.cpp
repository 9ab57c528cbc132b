#include "ops/decomposition.hpp"

#include <luge/autograd/backward.hpp>

namespace luge {

void differentiate_decomposition(Pullback& pullback, int input_count,
                                 FunctionRef<Tensor(const Tensors&)> decomposition) {
  Tensors arguments, requested;
  for (int input = 0; input < input_count; ++input) {
    const Tensor& x = pullback.input(input);
    // Each input gets its own identity node: inputs may depend on each other, and only the direct paths count here.
    arguments.push_back(
        x.defined() ? record({"identity", Keep::nothing}, detach(x), {x}, [](Pullback& p) { p.give(0, p.grad()); })
                    : x);
    if (pullback.needs(input)) requested.push_back(arguments.back());
  }
  const Tensors gradients = grad(decomposition(arguments), requested, pullback.grad());
  auto next_gradient = gradients.begin();
  for (int input = 0; input < input_count; ++input) {
    if (pullback.needs(input)) pullback.give(input, *next_gradient++);
  }
}

}  // namespace luge

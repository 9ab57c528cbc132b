#include "ops/masked.hpp"

#include <cmath>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/elementwise.hpp"

namespace luge {

Tensor masked_multiply(const Tensor& weight, const Tensor& x) {
  if (is_tracing()) return where(weight == 0, 0, weight * x);
  Tensor result = internal::map_floating("mul", [](auto w, auto v) { return masked_multiply(w, v); }, weight, x);
  const Keep keep = x.requires_grad() ? weight.requires_grad() ? Keep::inputs : Keep::first_input : Keep::later_inputs;
  return record({"mul", keep}, std::move(result), {weight, x}, [](Pullback& p) {
    if (p.needs(0)) p.give(0, sum_to(masked_multiply(p.grad(), p.input(1)), p.shape(0)));
    if (p.needs(1)) p.give(1, sum_to(masked_multiply(p.input(0), p.grad()), p.shape(1)));
  });
}

Tensor masked_divide(const Tensor& weight, const Tensor& x) {
  Tensor result = internal::map_floating("div", []<class T>(T w, T v) { return w == 0 ? T{0} : w / v; }, weight, x);
  const Keep keep = x.requires_grad() ? Keep::all : Keep::later_inputs;
  return record({"div", keep}, std::move(result), {weight, x}, [](Pullback& p) {
    const Tensor scaled = masked_divide(p.grad(), p.input(1));
    if (p.needs(0)) p.give(0, sum_to(scaled, p.shape(0)));
    if (p.needs(1)) p.give(1, -sum_to(masked_multiply(p.output(), scaled), p.shape(1)));
  });
}

Tensor zero_unused_non_finite(const Tensor& x, const Tensor& is_used) {
  return where(is_used | (abs(detach(x)) < INFINITY), x, 0);
}

}  // namespace luge

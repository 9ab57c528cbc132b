#pragma once

#include "autograd/elementwise.hpp"
#include "autograd/trace.hpp"
#include "common.hpp"

Tensor reciprocal(const Tensor& x);

struct Context {
  Context() {
    const auto check = gradcheck([](const Tensors& x) { return reciprocal(x[0]); }, {1 + rand({4}, f64)}, {.order = 2});
    require(static_cast<bool>(check), "{}", check.mismatch);
  }
};

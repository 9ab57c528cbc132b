#include "kernels/math.hpp"

#include <cmath>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/trace.hpp"
#include "ops/masked.hpp"

namespace luge {

Tensor square(const Tensor& x) {
  if (is_tracing()) return trace_op("square", square, x);
  return record({"square", Keep::inputs},
                internal::map_numeric(
                    "square", [](auto v) { return v * v; }, x),
                {x}, [](Pullback& p) { p.give(0, masked_multiply(2 * p.grad(), p.input(0))); });
}

Tensor sqrt(const Tensor& x) {
  if (is_tracing()) return trace_op("sqrt", sqrt, x);
  return record({"sqrt", Keep::output},
                internal::map_floating(
                    "sqrt", [](auto v) { return std::sqrt(v); }, x),
                {x}, [](Pullback& p) { p.give(0, masked_divide(p.grad(), 2 * p.output())); });
}

Tensor exp(const Tensor& x) {
  if (is_tracing()) return trace_op("exp", exp, x);
  return record({"exp", Keep::output},
                internal::map_array("exp", x, []<class T>(T) { return kernels::get_math_kernels<T>().exp; }), {x},
                [](Pullback& p) { p.give(0, masked_multiply(p.grad(), p.output())); });
}

Tensor expm1(const Tensor& x) {
  if (is_tracing()) return trace_op("expm1", expm1, x);
  return record({"expm1", Keep::inputs},
                internal::map_array("expm1", x, []<class T>(T) { return kernels::get_math_kernels<T>().expm1; }), {x},
                [](Pullback& p) { p.give(0, masked_multiply(p.grad(), exp(p.input(0)))); });
}

Tensor log(const Tensor& x) {
  if (is_tracing()) return trace_op("log", log, x);
  return record({"log", Keep::inputs},
                internal::map_array("log", x, []<class T>(T) { return kernels::get_math_kernels<T>().log; }), {x},
                [](Pullback& p) { p.give(0, masked_divide(p.grad(), p.input(0))); });
}

Tensor sin(const Tensor& x) {
  if (is_tracing()) return trace_op("sin", sin, x);
  return record({"sin", Keep::inputs},
                internal::map_array("sin", x, []<class T>(T) { return kernels::get_math_kernels<T>().sin; }), {x},
                [](Pullback& p) { p.give(0, masked_multiply(p.grad(), cos(p.input(0)))); });
}

Tensor cos(const Tensor& x) {
  if (is_tracing()) return trace_op("cos", cos, x);
  return record({"cos", Keep::inputs},
                internal::map_array("cos", x, []<class T>(T) { return kernels::get_math_kernels<T>().cos; }), {x},
                [](Pullback& p) { p.give(0, masked_multiply(-p.grad(), sin(p.input(0)))); });
}

Tensor abs(const Tensor& x) {
  if (is_tracing()) return trace_op("abs", abs, x);
  return record({"abs", Keep::inputs},
                internal::map_numeric(
                    "abs", [](auto v) { return std::abs(v); }, x),
                {x}, [](Pullback& p) { p.give(0, masked_multiply(p.grad(), sign(p.input(0)))); });
}

Tensor sign(const Tensor& x) {
  if (is_tracing()) return trace_op("sign", sign, x);
  return internal::map_numeric("sign", []<class T>(T v) { return v > 0 ? T{1} : v < 0 ? T{-1} : v; }, x);
}

bool all_finite(const Tensor& x) {
  return !is_floating(x.dtype()) || dispatch_floating(x.dtype(), "all_finite", [&]<class T>(T) {
    std::atomic<bool> is_finite = true;
    parallel_for(x.numel(), 2 * element_grain, [&](Index begin, Index end) {
      if (!kernels::get_math_kernels<T>().all_finite(x.data<T>() + begin, end - begin)) is_finite = false;
    });
    return is_finite.load();
  });
}

}  // namespace luge

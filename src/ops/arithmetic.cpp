#include <functional>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/trace.hpp"
#include "kernels/math.hpp"
#include "ops/masked.hpp"
#include "ops/operands.hpp"

namespace luge {
namespace {

// Sums `gradient` over the axes along which `input` was broadcast.
void set_broadcast_gradient(Pullback& p, int input, const Tensor& gradient) {
  p.give(input, sum_to(gradient, p.shape(input)));
}

Tensor& rebind(const char* op, Tensor& a, Tensor result) {
  require(!a.is_variable(), "{}: this would replace a variable with a result; use assign(), or write y = x {} ...", op,
          op[0]);
  return a = std::move(result);
}

Tensor cube(const Tensor& x) {
  return record({"pow", Keep::inputs},
                internal::map_floating(
                    "pow", [](auto v) { return v * v * v; }, x),
                {x}, [](Pullback& p) {
                  const auto derivative = [](auto v, auto g) { return masked_multiply(g, 3 * v * v); };
                  p.give(0, is_recording() ? derivative(p.input(0), p.grad())
                                           : internal::map_floating("pow", derivative, p.input(0), p.grad()));
                });
}

// Computes the power with cheaper ops, or returns an undefined tensor if `exponent` is not a special case.
Tensor try_special_power(const Tensor& x, double exponent) {
  if (exponent == 1) return clone(x);
  if (exponent == 2) return square(x);
  if (exponent == 3) return cube(x);
  if (exponent == 4) return square(square(x));
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return 1 / sqrt(x);
  if (exponent == -1) return 1 / x;
  if (exponent == -2) return 1 / square(x);
  return {};
}

// Exponentiation by squaring. As in Python, a negative exponent yields a floating-point result.
Tensor compute_integer_power(const Tensor& base, const Tensor& exponent) {
  if (exponent.numel() > 0 && min(exponent).item() < 0) return pow(cast(base, f32), exponent);
  static constexpr auto power = [](Index factor, Index count) -> std::optional<Index> {
    for (Index result = 1;; count /= 2) {
      if (count % 2 == 1 && __builtin_mul_overflow(result, factor, &result)) return {};
      if (count < 2) return result;
      if (__builtin_mul_overflow(factor, factor, &factor)) return {};
    }
  };
  const Tensor overflows =
      internal::map<Index, Index>("pow", [](Index a, Index b) { return !power(a, b); }, base, exponent);
  require(sum(overflows).item() == 0, "pow: the result overflows int64; cast the base to float64");
  return internal::map<Index, Index>("pow", [](Index a, Index b) { return power(a, b).value_or(0); }, base, exponent);
}

}  // namespace

Tensor operator+(const Operand& a, const Operand& b) {
  const Operands x("add", a, b);
  if (is_tracing()) return trace_op("add", {x.a, x.b}, {}, [&] { return x.a + x.b; });
  return record({"add", Keep::nothing}, internal::map_numeric("add", std::plus{}, x.a, x.b), {x.a, x.b},
                [](Pullback& p) {
                  if (p.needs(0)) set_broadcast_gradient(p, 0, p.grad());
                  if (p.needs(1)) set_broadcast_gradient(p, 1, p.grad());
                });
}

Tensor operator-(const Operand& a, const Operand& b) {
  const Operands x("sub", a, b);
  if (is_tracing()) return trace_op("sub", {x.a, x.b}, {}, [&] { return x.a - x.b; });
  return record({"sub", Keep::nothing}, internal::map_numeric("sub", std::minus{}, x.a, x.b), {x.a, x.b},
                [](Pullback& p) {
                  if (p.needs(0)) set_broadcast_gradient(p, 0, p.grad());
                  if (p.needs(1)) p.give(1, -sum_to(p.grad(), p.shape(1)));
                });
}

Tensor operator*(const Operand& a, const Operand& b) {
  const Operands x("mul", a, b);
  if (is_tracing()) return trace_op("mul", {x.a, x.b}, {}, [&] { return x.a * x.b; });
  const Keep keep = !x.b.requires_grad() ? Keep::later_inputs : !x.a.requires_grad() ? Keep::first_input : Keep::inputs;
  return record({"mul", keep}, internal::map_numeric("mul", std::multiplies{}, x.a, x.b), {x.a, x.b}, [](Pullback& p) {
    if (p.needs(0)) set_broadcast_gradient(p, 0, masked_multiply(p.grad(), p.input(1)));
    if (p.needs(1)) set_broadcast_gradient(p, 1, masked_multiply(p.grad(), p.input(0)));
  });
}

Tensor operator/(const Operand& a, const Operand& b) {
  const Operands x("div", a, b, Promotion::floating);
  if (is_tracing()) return trace_op("div", {x.a, x.b}, {}, [&] { return x.a / x.b; });
  const Keep keep = x.b.requires_grad() ? Keep::all : Keep::later_inputs;
  return record({"div", keep}, internal::map_floating("div", std::divides{}, x.a, x.b), {x.a, x.b}, [](Pullback& p) {
    const Tensor scaled = masked_divide(p.grad(), p.input(1));
    if (p.needs(0)) set_broadcast_gradient(p, 0, scaled);
    if (p.needs(1)) p.give(1, -sum_to(masked_multiply(scaled, p.output()), p.shape(1)));
  });
}

Tensor operator-(const Tensor& x) { return x * -1; }

Tensor pow(const Operand& base, const Operand& exponent) {
  const Operands x("pow", base, exponent, exponent.number < 0 ? Promotion::floating : Promotion::standard);
  if (is_tracing()) return trace_op("pow", {x.a, x.b}, {}, [&] { return pow(x.a, x.b); });
  if (x.a.dtype() == i64) return compute_integer_power(x.a, x.b);
  if (exponent.tensor == nullptr) {
    if (Tensor result = try_special_power(x.a, exponent.number); result.defined()) return result;
  }
  Tensor result = internal::map_array("pow", x.a, []<class T>(T) { return kernels::get_math_kernels<T>().pow; }, x.b);
  return record("pow", std::move(result), {x.a, x.b}, [](Pullback& p) {
    const Tensor& a = p.input(0);
    const Tensor& b = p.input(1);
    // At a = 0, the naive formulas multiply zero by infinity where the limit is zero.
    if (p.needs(0))
      set_broadcast_gradient(p, 0, masked_multiply(p.grad(), b * pow(where((a == 0) & (b == 0), 1, a), b - 1)));
    if (p.needs(1))
      set_broadcast_gradient(p, 1, masked_multiply(p.grad(), p.output() * log(where((a == 0) & (b >= 0), 1, a))));
  });
}

Tensor& operator+=(Tensor& a, const Operand& b) { return rebind("+=", a, a + b); }
Tensor& operator-=(Tensor& a, const Operand& b) { return rebind("-=", a, a - b); }
Tensor& operator*=(Tensor& a, const Operand& b) { return rebind("*=", a, a * b); }
Tensor& operator/=(Tensor& a, const Operand& b) { return rebind("/=", a, a / b); }

}  // namespace luge

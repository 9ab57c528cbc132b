// Comparisons, and the ops that select between values.
#include <functional>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/trace.hpp"
#include "ops/masked.hpp"
#include "ops/operands.hpp"

namespace luge {
namespace {

Tensor compare(const char* op, const Operand& a, const Operand& b, auto relation) {
  const Operands x(op, a, b, Promotion::exact);
  if (is_tracing()) return trace_op(op, {x.a, x.b}, {}, [&] { return compare(op, x.a, x.b, relation); });
  return internal::map_numeric(op, relation, x.a, x.b);
}

Tensor require_mask(const char* op, const Tensor& x) {
  require(x.dtype() == boolean, "{}: expected a bool tensor, such as the result of a comparison, got {}", op,
          x.dtype());
  return x;
}

Tensor select_extremum(const char* op, const Operand& a, const Operand& b, auto precedes) {
  const Operands x(op, a, b);
  if (is_tracing()) return trace_op(op, {x.a, x.b}, {}, [&] { return select_extremum(op, x.a, x.b, precedes); });
  const auto select_value = [precedes](auto u, auto v) { return precedes(v, u) || v != v ? v : u; };
  return record(
      {op, Keep::inputs}, internal::map_numeric(op, select_value, x.a, x.b), {x.a, x.b}, [op, precedes](Pullback& p) {
        const auto compute_fraction = [precedes]<class T>(T value, T other) {
          return precedes(other, value) ? T{0} : value == other ? T{0.5} : T{1};
        };
        for (const int input : {0, 1}) {
          if (!p.needs(input)) continue;
          p.give(input,
                 sum_to(masked_multiply(
                            internal::map_floating(op, compute_fraction, p.input(input), p.input(1 - input)), p.grad()),
                        p.shape(input)));
        }
      });
}

Tensor select_elements(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return dispatch_any(a.dtype(), [&]<class T>(T) {
    return internal::map<bool, T, T>(
        "where", [](bool is_true, T u, T v) { return is_true ? u : v; }, require_mask("where", condition), a, b);
  });
}

Tensor clamp_to_scalars(const Tensor& x, double low, double high) {
  if (is_tracing()) return trace_op("clamp", {x}, {low, high}, [&] { return clamp_to_scalars(x, low, high); });
  const auto clamp_value = [=]<class T>(T v) {
    const T lower_clamped = v < static_cast<T>(low) ? static_cast<T>(low) : v;
    return lower_clamped > static_cast<T>(high) ? static_cast<T>(high) : lower_clamped;
  };
  return record({"clamp", Keep::inputs}, internal::map_floating("clamp", clamp_value, x), {x}, [=](Pullback& p) {
    const auto is_clamped = [=]<class T>(T v) -> bool {
      return (v < static_cast<T>(low)) | (v > static_cast<T>(high));
    };
    p.give(0, where(internal::map_floating("clamp", is_clamped, p.input(0)), 0, p.grad()));
  });
}

}  // namespace

Tensor operator==(const Operand& a, const Operand& b) { return compare("equal", a, b, std::equal_to{}); }
Tensor operator!=(const Operand& a, const Operand& b) { return compare("not_equal", a, b, std::not_equal_to{}); }
Tensor operator<(const Operand& a, const Operand& b) { return compare("less", a, b, std::less{}); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare("less_equal", a, b, std::less_equal{}); }
Tensor operator>(const Operand& a, const Operand& b) { return compare("greater", b, a, std::less{}); }
Tensor operator>=(const Operand& a, const Operand& b) { return compare("greater_equal", b, a, std::less_equal{}); }

// std::bit_and and std::bit_or take references, which limits g++ to vectorizing the loop with 16 lanes.
Tensor operator&(const Tensor& a, const Tensor& b) {
  if (is_tracing()) return trace_op("and", {a, b}, {}, [&] { return a & b; });
  return internal::map<bool, bool>(
      "and", [](bool p, bool q) -> bool { return p & q; }, require_mask("and", a), require_mask("and", b));
}

Tensor operator|(const Tensor& a, const Tensor& b) {
  if (is_tracing()) return trace_op("or", {a, b}, {}, [&] { return a | b; });
  return internal::map<bool, bool>(
      "or", [](bool p, bool q) -> bool { return p | q; }, require_mask("or", a), require_mask("or", b));
}

Tensor operator~(const Tensor& x) {
  if (is_tracing()) return trace_op("not", {x}, {}, [&] { return ~x; });
  return internal::map<bool>("not", [](bool p) { return !p; }, require_mask("not", x));
}

Tensor minimum(const Operand& a, const Operand& b) { return select_extremum("minimum", a, b, std::less{}); }

Tensor maximum(const Operand& a, const Operand& b) { return select_extremum("maximum", a, b, std::greater{}); }

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  if (low.tensor == nullptr && high.tensor == nullptr) {
    require(low.number <= high.number, "clamp: expected low <= high, got low {} and high {}", low.number, high.number);
    if (is_floating(x.dtype())) return clamp_to_scalars(x, low.number, high.number);
  }
  const Tensor lower_clamped = where(x < low, low, x);
  return where(lower_clamped > high, high, lower_clamped);
}

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const auto has_dtype = [](const Operand& x, DType dtype) {
    return x.tensor != nullptr ? x.tensor->dtype() == dtype : x.is_bool && dtype == boolean;
  };
  for (const DType dtype : {boolean, u8}) {
    if (!has_dtype(a, dtype) || !has_dtype(b, dtype)) continue;
    const auto to_tensor = [](const Operand& x) {
      return x.tensor != nullptr ? *x.tensor : full({}, x.number, boolean);
    };
    // ONNX Runtime has no Where for bool.
    if (is_tracing()) return cast(where(condition, cast(to_tensor(a), i64), cast(to_tensor(b), i64)), dtype);
    return select_elements(condition, to_tensor(a), to_tensor(b));
  }
  const Operands x("where", a, b);
  if (is_tracing()) return trace_op("where", {condition, x.a, x.b}, {}, [&] { return where(condition, x.a, x.b); });
  return record({"where", Keep::first_input}, select_elements(condition, x.a, x.b), {condition, x.a, x.b},
                [](Pullback& p) {
                  if (p.needs(1)) p.give(1, sum_to(where(p.input(0), p.grad(), 0), p.shape(1)));
                  if (p.needs(2)) p.give(2, sum_to(where(p.input(0), 0, p.grad()), p.shape(2)));
                });
}

}  // namespace luge

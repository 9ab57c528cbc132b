#include "ops/operands.hpp"

#include <cmath>

#include <luge/autograd/record.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/shape.hpp>

namespace luge {
namespace {

DType promote_dtypes(const char* op, const Operand& a, const Operand& b, Promotion promotion) {
  const auto has_dtype = [&](DType dtype) {
    return (a.tensor != nullptr && a.tensor->dtype() == dtype) || (b.tensor != nullptr && b.tensor->dtype() == dtype);
  };
  const auto is_integer = [](const Operand& x) { return x.tensor != nullptr || x.integer; };
  require(!has_dtype(f32) || !has_dtype(f64), "{}: cannot mix float32 and float64; cast one of them", op);
  if (has_dtype(f64)) return f64;
  if (!has_dtype(f32) && promotion != Promotion::floating && is_integer(a) && is_integer(b)) return i64;
  return promotion == Promotion::exact && has_dtype(i64) ? f64 : f32;
}

const Tensor& to_tensor(const Operand& x, DType dtype, Tensor& converted) {
  if (x.tensor != nullptr) return x.tensor->dtype() == dtype ? *x.tensor : converted = cast(*x.tensor, dtype);
  // The scalar may depend on the batch size. A double represents integers below 2^53 exactly.
  if (is_tracing() && std::abs(x.number) < 0x1p53) return converted = full({}, x.number, dtype);
  converted = Tensor::empty({}, dtype);
  dispatch_numeric(dtype, "", [&]<class T>(T) {
    *converted.mutable_data<T>() = x.integer ? static_cast<T>(*x.integer) : static_cast<T>(x.number);
  });
  return converted;
}

}  // namespace

Operands::Operands(const char* op, const Operand& left, const Operand& right, Promotion promotion)
    : dtype_(promote_dtypes(op, left, right, promotion)),
      a(to_tensor(left, dtype_, converted_a_)),
      b(to_tensor(right, dtype_, converted_b_)) {}

}  // namespace luge

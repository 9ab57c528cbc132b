// Element-wise ops on two or three operands, with NumPy's broadcasting.
//
// A scalar takes the dtype of the tensor operand. Integer and bool operands are promoted if the other operand is
// floating-point. Mixing float32 and float64 tensors is an error: cast one.
#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// A tensor or a scalar.
struct Operand {
  Operand(const Tensor& x) : tensor(&x) {}
  Operand(std::floating_point auto value) : number(value) {}
  template <std::integral Integer>
    requires(!std::same_as<Integer, bool>)
  Operand(Integer value) : number(static_cast<double>(value)), integer(static_cast<Index>(value)) {}
  Operand(std::same_as<bool> auto value) : number(value), integer(value), is_bool(true) {}

  const Tensor* tensor = nullptr;
  double number = 0;
  std::optional<Index> integer;
  bool is_bool = false;
};

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// True division: integer operands yield float32.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
/// Integer operands yield an exact int64, and overflow throws. If any exponent is negative, they yield float32.
Tensor pow(const Operand& base, const Operand& exponent);

/// These rebind `a` to a new tensor. For an in-place write, use `Tensor::assign`.
Tensor& operator+=(Tensor& a, const Operand& b);
Tensor& operator-=(Tensor& a, const Operand& b);
Tensor& operator*=(Tensor& a, const Operand& b);
Tensor& operator/=(Tensor& a, const Operand& b);

/// NaN propagates, and ties split the gradient evenly.
Tensor minimum(const Operand& a, const Operand& b);
Tensor maximum(const Operand& a, const Operand& b);

/// The gradient is 1 on [low, high], and 0 outside.
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);

/// `a` where the bool `condition` is true, `b` elsewhere. Two bool operands yield a bool tensor.
Tensor where(const Tensor& condition, const Operand& a, const Operand& b);

/// Each returns a bool tensor.
Tensor operator==(const Operand& a, const Operand& b);
Tensor operator!=(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);

/// On bool tensors.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator~(const Tensor& x);

}  // namespace luge

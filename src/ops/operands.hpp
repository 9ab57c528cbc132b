// Dtype promotion of the operands of a binary op.
#pragma once

#include <luge/ops/arithmetic.hpp>

namespace luge {

enum class Promotion : std::uint8_t {
  standard,
  floating,
  exact,  ///< As `standard`, but an int64 tensor with a floating-point operand promotes to float64, not float32.
};

/// Two operands as tensors of their common dtype, which is float32, float64 or int64.
class Operands {
 public:
  Operands(const char* op, const Operand& left, const Operand& right, Promotion promotion = Promotion::standard);
  Operands(const Operands&) = delete;

 private:
  DType dtype_;
  Tensor converted_a_, converted_b_;

 public:
  const Tensor& a;
  const Tensor& b;
};

}  // namespace luge

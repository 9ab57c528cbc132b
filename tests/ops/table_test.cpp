// Table-driven checks of every op: its values in both precisions and memory layouts, and its first and second
// derivatives. Expected values are derived analytically or computed by the C library.
#include <algorithm>
#include <cmath>

#include "support/support.hpp"

namespace {

struct Case {
  std::string name;
  std::function<Tensor(const Tensors&)> op;
  Tensors inputs;
  Tensor expected;
};

#define OP(...) #__VA_ARGS__, [](const Tensors& x) { return __VA_ARGS__; }

// Applies `formula` to each element of `x`.
Tensor map_elements(const Tensor& x, double (*formula)(double)) {
  std::vector<double> values = x.to_vector<double>();
  for (double& value : values) value = formula(value);
  return tensor(x.shape(), values);
}

#define EACH(x, ...) {x}, map_elements(x, [](double v) -> double { return __VA_ARGS__; })

Tensor make_matrix(std::initializer_list<double> values) { return make_doubles({2, 3}, values); }
Tensor make_vector(std::initializer_list<double> values) { return make_doubles({values.size()}, values); }
Tensor make_scalar(double value) { return make_doubles({}, {value}); }

std::vector<Case> make_cases() {
  using std::log;
  using std::sqrt;
  const Tensor a = make_matrix({1, -2, 3, -0.5, 4, 0.25});
  const Tensor p = make_matrix({1, 2, 5, 4, 0.5, 3.5});  // positive; each row sums to 8
  const Tensor log_p = map_elements(p, [](double v) { return log(v); });
  const Tensor row = make_vector({2, -1, 0.5});
  const Tensor column = make_doubles({2, 1}, {2, -4});
  const Tensor cube = make_doubles({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  const Tensor mask = make_matrix({1, 0, 1, 0, 0, 1}) > 0;
  return {
      {OP(x[0] + x[1]), {a, row}, make_matrix({3, -3, 3.5, 1.5, 3, 0.75})},
      {OP(x[0] - x[1]), {column, row}, make_matrix({0, 3, 1.5, -6, -3, -4.5})},
      {OP(x[0] * x[1]), {a, p}, make_matrix({1, -4, 15, -2, 2, 0.875})},
      {OP(x[0] / x[1]), {a, column}, make_matrix({0.5, -1, 1.5, 0.125, -1, -0.0625})},
      {OP(2 - 3 * x[0] / 4 + 1), EACH(a, 3 - 0.75 * v)},
      {OP(2 / -x[0]), EACH(a, -2 / v)},
      {OP(pow(x[0], x[1])), {p, row}, make_matrix({1, 0.5, sqrt(5), 16, 2, sqrt(3.5)})},
      {OP(pow(x[0], 3) + pow(x[0], 5) + pow(x[0], -2) + pow(x[0], 1) + pow(x[0], 0)),
       EACH(a, v * v * v + std::pow(v, 5) + 1 / (v * v) + v + 1)},
      {OP(pow(x[0], 0.5) + pow(x[0], -0.5) + pow(x[0], 1.7) + pow(x[0], -1)),
       EACH(p, sqrt(v) + 1 / sqrt(v) + std::pow(v, 1.7) + 1 / v)},
      {OP(pow(2, x[0])), EACH(a, std::exp2(v))},
      {OP(square(x[0])), EACH(a, v * v)},
      {OP(sqrt(x[0])), EACH(p, sqrt(v))},
      {OP(exp(x[0])), EACH(a, std::exp(v))},
      {OP(expm1(x[0])), EACH(a, std::expm1(v))},
      {OP(log(x[0])), EACH(p, log(v))},
      {OP(abs(x[0])), EACH(a, std::abs(v))},
      {OP(sign(x[0])), EACH(a, v > 0 ? 1 : -1)},
      {OP(sin(x[0])), EACH(a, std::sin(v))},
      {OP(cos(x[0])), EACH(a, std::cos(v))},
      {OP(tanh(x[0])), EACH(a, std::tanh(v))},
      {OP(sigmoid(x[0])), EACH(a, 1 / (1 + std::exp(-v)))},
      {OP(relu(x[0])), EACH(a, v > 0 ? v : 0)},
      {OP(softplus(x[0])), EACH(a, log(1 + std::exp(v)))},
      {OP(gelu(x[0])), EACH(a, v * (1 + std::erf(v / sqrt(2))) / 2)},
      {OP(silu(x[0])), EACH(a, v / (1 + std::exp(-v)))},
      {OP(elu(x[0])), EACH(a, v > 0 ? v : std::expm1(v))},
      {OP(elu(x[0], 2)), EACH(a, v > 0 ? v : 2 * std::expm1(v))},
      {OP(leaky_relu(x[0])), EACH(a, v > 0 ? v : 0.01 * v)},
      {OP(softmax(x[0])), {log_p}, map_elements(p, [](double v) { return v / 8; })},
      {OP(softmax(x[0], 0)), {log_p}, make_matrix({0.2, 0.8, 5 / 8.5, 0.8, 0.2, 3.5 / 8.5})},
      {OP(log_softmax(x[0])), {log_p}, map_elements(p, [](double v) { return log(v / 8); })},

      {OP(x[0] < x[1]), {a, row}, make_matrix({1, 1, 0, 1, 0, 1})},
      {OP(stack({x[0] == 2, x[0] != 2, x[0] <= 2, x[0] > 2, x[0] >= 2})),
       {make_labels({1, 2, 3})},
       make_doubles({5, 3}, {0, 1, 0, 1, 0, 1, 1, 1, 0, 0, 0, 1, 0, 1, 1})},
      {OP((x[0] & (x[1] > 2)) | ~(x[1] > -1)), {mask, a}, make_matrix({0, 1, 1, 0, 0, 0})},
      {OP(x[0] * x[1]), {a, mask}, make_matrix({1, 0, 3, 0, 0, 0.25})},
      {OP(where(x[0], x[1], x[2])), {mask, a, column}, make_matrix({1, 2, 3, -4, -4, 0.25})},
      {OP(clamp(x[0], -1, 2)), {a}, make_matrix({1, -1, 2, -0.5, 2, 0.25})},
      {OP(minimum(x[0], x[1])), {a, row}, make_matrix({1, -2, 0.5, -0.5, -1, 0.25})},
      {OP(maximum(x[0], 0.5)), {a}, make_matrix({1, 0.5, 3, 0.5, 4, 0.5})},

      {OP(sum(x[0])), {a}, make_scalar(5.75)},
      {OP(sum(x[0], {0, -1})), {cube}, make_vector({14, 22})},
      {OP(sum(x[0], 1, {.keepdim = true})), {a}, make_doubles({2, 1}, {2, 3.75})},
      {OP(sum_to(x[0], {2, 1})), {cube}, make_doubles({2, 1}, {14, 22})},
      {OP(mean(x[0], 0)), {a}, make_vector({0.25, 1, 1.625})},
      {OP(var(x[0], 0)), {a}, make_vector({1.125, 18, 3.78125})},
      {OP(var(x[0], {}, {.correction = 0})), {cube}, make_scalar(5.25)},
      {OP(max(x[0], 1)), {a}, make_vector({3, 4})},
      {OP(min(x[0], {0, 2}, {.keepdim = true})), {cube}, make_doubles({1, 2, 1}, {1, 3})},
      {OP(argmax(x[0], 0)), {a}, make_vector({0, 1, 0})},
      {OP(argmin(x[0])), {a}, make_scalar(1)},
      {OP(logsumexp(x[0], 0)), {log_p}, make_vector({log(5), log(2.5), log(8.5)})},
      {OP(norm(x[0], 1)), {a}, make_vector({sqrt(14), sqrt(16.3125)})},
      {OP(norm(x[0], {0, 2})), {cube}, make_vector({sqrt(66), sqrt(138)})},
      {OP(norm(x[0], {}, {.p = 1})), {a}, make_scalar(10.75)},
      {OP(norm(x[0], {}, {.p = 3})), {row}, make_scalar(std::cbrt(9.125))},
      {OP(norm(x[0], 0, {.p = INFINITY})), {a}, make_vector({1, 4, 3})},

      {OP(matmul(x[0], transpose(x[1]))), {a, p}, make_doubles({2, 2}, {12, 13.5, 8.75, 0.875})},
      {OP(matmul(x[0], x[1])), {a, row}, make_vector({5.5, -4.875})},
      {OP(matmul(x[0], x[0])), {row}, make_scalar(5.25)},
      {OP(matmul(x[0], x[1])), {make_vector({1, -1}), cube}, make_doubles({2, 2}, {-2, -2, -2, -2})},
      {OP(matmul(x[0], x[1])), {cube, column}, make_doubles({2, 2, 1}, {-6, -10, -14, -18})},
      {OP(matmul(x[0], transpose(x[0]))), {cube}, make_doubles({2, 2, 2}, {5, 11, 11, 25, 61, 83, 83, 113})},
      {OP(matmul(x[0], x[1])),
       {make_doubles({2, 1, 1, 2}, {1, 0, 0, 2}), cube},
       make_doubles({2, 2, 1, 2}, {1, 2, 5, 6, 6, 8, 14, 16})},
      {OP(linear(x[0], x[1])), {row, a}, make_vector({5.5, -4.875})},
      {OP(linear(x[0], x[1], x[2], Activation::relu)),
       {a, p, make_vector({-10, 1})},
       make_doubles({2, 2}, {2, 14.5, 0, 1.875})},
      {OP(linear(x[0], x[1], x[2], Activation::tanh)),
       {row, a, make_vector({-5, 4})},
       make_vector({std::tanh(0.5), std::tanh(-0.875)})},

      {OP(reshape(x[0], {3, -1})), {a}, make_doubles({3, 2}, {1, -2, 3, -0.5, 4, 0.25})},
      {OP(squeeze(unsqueeze(flatten(x[0], 1), -1), 2)), {cube}, make_doubles({2, 4}, {1, 2, 3, 4, 5, 6, 7, 8})},
      {OP(contiguous(transpose(x[0]))), {a}, make_doubles({3, 2}, {1, -0.5, -2, 4, 3, 0.25})},
      {OP(clone(permute(x[0], {2, 0, 1}))), {cube}, make_doubles({2, 2, 2}, {1, 3, 5, 7, 2, 4, 6, 8})},
      {OP(broadcast_to(x[0], {2, 3})), {column}, make_matrix({2, 2, 2, -4, -4, -4})},
      {OP(slice(x[0], 1, -2)), {a}, make_doubles({2, 2}, {-2, 3, 4, 0.25})},
      {OP(slice(x[0], 1, 0, 9, 2)), {a}, make_doubles({2, 2}, {1, 3, -0.5, 0.25})},
      {OP(select(x[0], 0, -1)), {a}, make_vector({-0.5, 4, 0.25})},
      {OP(chunk(x[0], 2, 1)[1]), {cube}, make_doubles({2, 1, 2}, {3, 4, 7, 8})},
      {OP(cat({x[0], x[1], x[1]}, 1)), {a, column}, make_doubles({2, 5}, {1, -2, 3, 2, 2, -0.5, 4, 0.25, -4, -4})},
      {OP(stack({x[0], 2 * x[0]}, -1)), {row}, make_doubles({3, 2}, {2, 4, -1, -2, 0.5, 1})},
      {OP(gather(x[0], 1, x[1])), {a, tensor<Index>({2, 2}, {2, 2, 1, 0})}, make_doubles({2, 2}, {3, 3, 4, -0.5})},
      {OP(gather(x[0], 0, x[1])), {a, tensor<Index>({1, 2}, {1, 0})}, make_doubles({1, 2}, {-0.5, -2})},
      {OP(index_select(x[0], 1, x[1])), {a, make_labels({2, 0, 2})}, make_matrix({3, 1, 3, 0.25, -0.5, 0.25})},
      {OP(one_hot(x[0], 3)), {make_labels({2, 0})}, make_matrix({0, 0, 1, 1, 0, 0})},
      {OP(cast(x[0] * 0.9, i64)), {a}, make_matrix({0, -1, 2, 0, 3, 0})},

      {OP(mse_loss(x[0], x[1])), {column, make_vector({1, -1})}, make_scalar(5)},
      {OP(mse_loss(x[0], x[1], {.reduction = Reduction::none})),
       {column, make_vector({1, -1})},
       make_doubles({2, 1}, {1, 9})},
      {OP(l1_loss(x[0], x[1])), {column, make_vector({1, -1})}, make_scalar(2)},
      {OP(huber_loss(x[0], x[1], {.delta = 2})), {column, make_vector({1, -1})}, make_scalar(2.25)},
      {OP(huber_loss(x[0], x[1], {.delta = 2, .reduction = Reduction::none})),
       {column, make_vector({1, -1})},
       make_doubles({2, 1}, {0.5, 4})},
      {OP(group_norm(x[0], 1, x[1], x[2], 1)),
       {cube, make_vector({3, -6}), make_vector({1, 2})},
       make_doubles({2, 2, 2}, {-2, 0, 0, -4, -2, 0, 0, -4})},
      {OP(binary_cross_entropy_with_logits(x[0], x[1])),
       {make_vector({log(3), 0}), make_vector({0.25, 0.5})},
       make_scalar((log(2) - 0.25 * log(0.75) - 0.75 * log(0.25)) / 2)},
      {OP(cross_entropy(x[0], x[1])), {log_p, make_labels({1, 0})}, make_scalar(1.5 * log(2))},
      {OP(cross_entropy(x[0], x[1], {.reduction = Reduction::sum})),
       {log_p, make_labels({1, 0})},
       make_scalar(3 * log(2))},
      {OP(cross_entropy(x[0], softmax(x[1]))),
       {make_doubles({1, 2}, {0, log(3)}), make_doubles({1, 2}, {1, 1})},
       make_scalar(-(log(0.25) + log(0.75)) / 2)},
  };
}

Tensors convert_inputs(const Tensors& inputs, DType dtype, bool reversed_in_memory) {
  Tensors result;
  for (const Tensor& input : inputs) {
    Axes reverse;
    for (int axis = input.rank() - 1; axis >= 0; --axis) reverse.push_back(axis);
    const Tensor x = reversed_in_memory ? permute(contiguous(permute(input, reverse)), reverse) : input;
    result.push_back(is_floating(x.dtype()) ? variable(cast(x, dtype)) : x);
  }
  return result;
}

}  // namespace

TEST_CASE("ops: each op returns the expected values on each instruction set") {
  for_each_simd([] {
    for (const Case& c : make_cases()) {
      INFO(c.name);
      for (const bool reversed : {false, true}) {
        CHECK(is_close(c.op(convert_inputs(c.inputs, f64, reversed)), c.expected, 1e-14));
        CHECK(is_close(c.op(convert_inputs(c.inputs, f32, reversed)), c.expected, 1e-6));
      }
    }
  });
}

TEST_CASE("ops: first and second derivatives match finite differences, and float32 matches float64") {
  for (const Case& c : make_cases()) {
    INFO(c.name);
    const Tensors inputs_f64 = convert_inputs(c.inputs, f64, false), inputs_f32 = convert_inputs(c.inputs, f32, false);
    if (std::ranges::none_of(inputs_f64, &Tensor::requires_grad)) continue;
    CHECK(has_passed(gradcheck(c.op, inputs_f64, {.order = 2})));
    CHECK(has_passed(gradcheck(c.op, convert_inputs(c.inputs, f64, true), {.order = 2})));
    if (!c.op(inputs_f64).requires_grad()) continue;
    const Gradients gradients_f64 = backward(sum(square(c.op(inputs_f64)))),
                    gradients_f32 = backward(sum(square(c.op(inputs_f32))));
    for (std::size_t i = 0; i < inputs_f64.size(); ++i) {
      if (gradients_f64.find(inputs_f64[i]) != nullptr)
        CHECK(is_close(gradients_f32[inputs_f32[i]], gradients_f64[inputs_f64[i]], 1e-5));
    }
  }
}

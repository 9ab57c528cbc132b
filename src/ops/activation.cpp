#include <numbers>
#include <utility>

#include <luge/autograd/record.hpp>
#include <luge/core/random.hpp>
#include <luge/core/settings.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/activation.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "kernels/dropout.hpp"
#include "ops/dropout.hpp"
#include "ops/fused_activation.hpp"
#include "ops/masked.hpp"
#include "ops/operands.hpp"
#include "ops/probability_scope.hpp"

namespace luge {
namespace {

// a * b * (intercept - 2 * y). The last factor is the derivative of tanh' or sigmoid' with respect to the output y.
Tensor activation_double_backward(float intercept, const Tensor& a, const Tensor& b, const Tensor& y) {
  Tensor result = internal::map_floating(
      "bend", [intercept](auto u, auto v, auto w) { return u * v * (intercept - 2 * w); }, a, b, y);
  return record({"bend", Keep::inputs}, std::move(result), {a, b, y}, [intercept](Pullback& p) {
    if (p.needs(0)) p.give(0, activation_double_backward(intercept, p.grad(), p.input(1), p.input(2)));
    if (p.needs(1)) p.give(1, activation_double_backward(intercept, p.grad(), p.input(0), p.input(2)));
    if (!p.needs(2)) return;
    const auto compute_grad_y = [](auto g, auto u, auto v) { return -2 * g * u * v; };
    p.give(2, is_recording() ? compute_grad_y(p.grad(), p.input(0), p.input(1))
                             : internal::map_floating("bend", compute_grad_y, p.grad(), p.input(0), p.input(1)));
  });
}

Tensor normal_pdf(const Tensor& x) { return exp(-0.5 * square(x)) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2); }

Tensor normal_cdf(const Tensor& x) {
  Tensor result = internal::map_array("gelu", x, []<class T>(T) { return kernels::get_math_kernels<T>().normal_cdf; });
  return record({"normal_cdf", Keep::inputs}, std::move(result), {x},
                [](Pullback& p) { p.give(0, masked_multiply(p.grad(), normal_pdf(p.input(0)))); });
}

// `values` where `x` is positive, and `slope * values` elsewhere.
Tensor apply_leaky_relu(const Tensor& values, const Tensor& x, double slope) {
  const auto scale = [slope]<class T>(T value, T input) { return input > 0 ? value : value * static_cast<T>(slope); };
  return record({"leaky_relu", Keep::later_inputs}, internal::map_floating("leaky_relu", scale, values, x),
                {values, detach(x)},
                [slope](Pullback& p) { p.give(0, apply_leaky_relu(p.grad(), p.input(1), slope)); });
}

// Softmax, or log-softmax if `is_log`. Does not record on the tape.
Tensor softmax_forward(const char* op, const Tensor& x, Index axis, bool is_log) {
  const int resolved_axis = x.shape().axis(axis, op);
  const Index size = x.shape()[resolved_axis], inner = internal::get_axis_extents(x, resolved_axis).inner;
  const bool by_columns = inner >= 8 && size <= kernels::max_softmax_column;
  const Tensor source = inner == 1 || by_columns
                            ? detach(x)
                            : internal::ensure_layout(x, internal::make_innermost_order(resolved_axis, x.rank()));
  Tensor result = Tensor::empty(x.shape(), x.dtype(), source.order());
  dispatch_floating(x.dtype(), op, [&]<class T>(T) {
    const kernels::MathKernels<T>& math = kernels::get_math_kernels<T>();
    const T* in = source.data<T>();
    T* out = result.mutable_data<T>();
    const Index line_count = size == 0 ? 0 : x.numel() / size, grain = grain_for(4 * size);
    parallel_for(line_count, by_columns ? round_up(grain, 64) : grain, [&](Index begin, Index end) {
      if (!by_columns)
        return (is_log ? math.log_softmax : math.softmax)(in + begin * size, out + begin * size, end - begin, size);
      while (begin < end) {
        const Index column = begin % inner, count = std::min(inner - column, end - begin),
                    offset = (begin - column) * size + column;
        math.column_softmax(in + offset, out + offset, size, inner, count, is_log);
        begin += count;
      }
    });
  });
  return result;
}

}  // namespace

Tensor apply_dropout_mask(const Tensor& x, double p, RandomStream stream, AxisOrder order) {
  const Tensor source = internal::ensure_layout(x, order);
  Tensor result = Tensor::empty(x.shape(), x.dtype(), order);
  dispatch_floating(x.dtype(), "dropout", [&]<class T>(T) {
    parallel_for(x.numel(), element_grain / 2,
                 [=, in = source.data<T>(), out = result.mutable_data<T>()](Index begin, Index end) {
                   kernels::apply_dropout(in + begin, out + begin, begin, end - begin, p, stream);
                 });
  });
  return record({"dropout", Keep::nothing}, std::move(result), {x},
                [=](Pullback& pullback) { pullback.give(0, apply_dropout_mask(pullback.grad(), p, stream, order)); });
}

Tensor activation_backward(Activation activation, const Tensor& grad_output, const Tensor& output) {
  constexpr const char* op = "activation_gradient";
  if (activation == Activation::none) return grad_output;
  Tensor result = dispatch_derivative(
      activation, [&](auto derivative) { return internal::map_floating(op, derivative, output, grad_output); });
  const bool is_relu = activation == Activation::relu;
  return record(
      {op, is_relu ? Keep::later_inputs : Keep::inputs}, std::move(result),
      {grad_output, is_relu ? detach(output) : output}, [=](Pullback& p) {
        if (p.needs(0)) p.give(0, activation_backward(activation, p.grad(), p.input(1)));
        if (p.needs(1))
          p.give(1, activation_double_backward(1 - get_range_offset(activation), p.grad(), p.input(0), p.input(1)));
      });
}

Tensor activate(const Tensor& x, Activation activation) {
  if (activation == Activation::none) return x;
  const char* op = std::array{"", "relu", "tanh", "sigmoid"}[std::to_underlying(activation)];
  if (is_tracing()) return trace_op(op, {x}, {}, [&] { return activate(x, activation); });
  Tensor result = internal::map_array(op, x, [=]<class T>(T) { return get_activation_kernel<T>(activation); });
  return record({op, Keep::output}, std::move(result), {x},
                [=](Pullback& p) { p.give(0, activation_backward(activation, p.grad(), p.output())); });
}

Tensor relu(const Tensor& x) { return activate(x, Activation::relu); }

Tensor tanh(const Tensor& x) { return activate(x, Activation::tanh); }

Tensor sigmoid(const Tensor& x) { return ProbabilityScope::track_result("Sigmoid", activate(x, Activation::sigmoid)); }

Tensor gelu(const Tensor& x) {
  if (is_tracing()) return trace_op("gelu", gelu, x);
  Tensor result = internal::map_array("gelu", x, []<class T>(T) { return kernels::get_math_kernels<T>().gelu; });
  return record({"gelu", Keep::inputs}, std::move(result), {x}, [](Pullback& p) {
    const Tensor& input = p.input(0);
    if (is_recording()) return p.give(0, masked_multiply(p.grad(), normal_cdf(input) + input * normal_pdf(input)));
    p.give(0, internal::map_array(
                  "gelu", input, []<class T>(T) { return kernels::get_math_kernels<T>().gelu_gradient; }, p.grad()));
  });
}

Tensor silu(const Tensor& x) {
  if (is_tracing()) return trace_op("silu", silu, x);
  Tensor result = internal::map_array("silu", x, []<class T>(T) { return kernels::get_math_kernels<T>().silu; });
  return record({"silu", Keep::inputs}, std::move(result), {x}, [](Pullback& p) {
    const Tensor& input = p.input(0);
    if (is_recording()) return p.give(0, masked_multiply(p.grad(), sigmoid(input) * (1 + input * sigmoid(-input))));
    p.give(0, internal::map_array(
                  "silu", input, []<class T>(T) { return kernels::get_math_kernels<T>().silu_gradient; }, p.grad()));
  });
}

Tensor elu(const Tensor& x, double alpha) {
  if (is_tracing()) return trace_op("elu", {x}, {alpha}, [&] { return elu(x, alpha); });
  const Operands in("elu", x, alpha, Promotion::floating);
  Tensor result = internal::map_array("elu", in.a, []<class T>(T) { return kernels::get_math_kernels<T>().elu; }, in.b);
  return record({"elu", Keep::inputs}, std::move(result), {in.a, in.b}, [](Pullback& p) {
    const Tensor& input = p.input(0);
    if (is_recording())
      return p.give(0, masked_multiply(p.grad(), where(input > 0, 1, p.input(1) * exp(where(input > 0, 0, input)))));
    p.give(0, internal::map_array(
                  "elu", input, []<class T>(T) { return kernels::get_math_kernels<T>().elu_gradient; }, p.input(1),
                  p.grad()));
  });
}

Tensor leaky_relu(const Tensor& x, double slope) {
  if (is_tracing()) return trace_op("leaky_relu", {x}, {slope}, [&] { return leaky_relu(x, slope); });
  return apply_leaky_relu(x, x, slope);
}

Tensor softplus(const Tensor& x) {
  if (is_tracing()) return trace_op("softplus", softplus, x);
  Tensor result =
      internal::map_array("softplus", x, []<class T>(T) { return kernels::get_math_kernels<T>().softplus; });
  return record({"softplus", Keep::inputs}, std::move(result), {x},
                [](Pullback& p) { p.give(0, masked_multiply(p.grad(), sigmoid(p.input(0)))); });
}

Tensor softmax(const Tensor& x, Index axis) {
  if (is_tracing()) return trace_op("softmax", {x}, {axis}, [&] { return softmax(x, axis); });
  Tensor result =
      record({"softmax", Keep::output}, softmax_forward("softmax", x, axis, false), {x}, [axis](Pullback& p) {
        const Tensor y = p.output(), weighted_mean = sum(masked_multiply(p.grad(), y), axis, {.keepdim = true});
        const auto derivative = [](auto weight, auto g, auto center) { return masked_multiply(g - center, weight); };
        p.give(0, is_recording() ? derivative(y, p.grad(), weighted_mean)
                                 : internal::map_floating("softmax", derivative, y, p.grad(), weighted_mean));
      });
  return ProbabilityScope::track_result("Softmax", std::move(result));
}

Tensor log_softmax(const Tensor& x, Index axis) {
  if (is_tracing()) return trace_op("log_softmax", {x}, {axis}, [&] { return log_softmax(x, axis); });
  return record({"log_softmax", Keep::output}, softmax_forward("log_softmax", x, axis, true), {x}, [axis](Pullback& p) {
    const Tensor total = sum(p.grad(), axis, {.keepdim = true});
    if (is_recording()) return p.give(0, p.grad() - masked_multiply(total, exp(p.output())));
    const auto kernel = []<class T>(T) { return kernels::get_math_kernels<T>().log_softmax_gradient; };
    p.give(0, internal::map_array("log_softmax", p.output(), kernel, total, p.grad()));
  });
}

Tensor dropout(const Tensor& x, double p) {
  CheckSettings("dropout").fraction("p", p);
  if (is_tracing() && p > 0) return trace_op("dropout", {x}, {p}, [&] { return dropout(x, p); });
  return p == 0 ? x : apply_dropout_mask(x, p, next_random_stream(), x.order());
}

}  // namespace luge

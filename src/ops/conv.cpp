#include "kernels/conv.hpp"

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/conv.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "ops/checks.hpp"
#include "ops/conv_shapes.hpp"
#include "ops/fused_activation.hpp"
#include "ops/masked.hpp"

namespace luge {
namespace {

using kernels::Convolution;

AxisOrder get_layout(const Convolution& c) { return c.batch_last ? batch_last : channels_last; }

// A convolution and its two gradients are the partial derivatives of one trilinear form, so the backward pass of each
// consists of the other two.
Tensor convolve(const Convolution& c, const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                Activation activation = Activation::none);
// If `grad_bias` is defined, it is computed in the same pass.
Tensor conv_weight_gradient(const Convolution& c, const Tensor& x, const Tensor& grad_output, Tensor grad_bias = {});

Tensor conv_input_gradient(const Convolution& c, const Tensor& grad_output, const Tensor& weight) {
  Tensor result = Tensor::empty({c.batch, c.channels, c.y.in, c.x.in}, weight.dtype(), get_layout(c));
  dispatch_floating(weight.dtype(), "conv_transpose2d", [&]<class T>(T) {
    kernels::ConvKernels<T>::compute_input_gradient(c, internal::ensure_layout(grad_output, get_layout(c)).data<T>(),
                                                    internal::ensure_layout(weight, outputs_last).data<T>(),
                                                    result.mutable_data<T>());
  });
  return record({"conv_transpose2d", Keep::inputs}, std::move(result), {grad_output, weight}, [c](Pullback& p) {
    if (p.needs(0)) p.give(0, convolve(c, p.grad(), p.input(1)));
    if (!p.needs(1)) return;
    Tensor grad_weight = conv_weight_gradient(c, p.grad(), p.input(0));
    if (!all_finite(grad_weight)) {  // as in `compute_masked_weight_gradient`
      const Tensor use_counts = convolve(c, cast(p.grad() != 0, grad_weight.dtype()), ones_like(grad_weight));
      grad_weight = conv_weight_gradient(c, p.grad(), zero_unused_non_finite(p.input(0), use_counts > 0.5));
    }
    p.give(1, std::move(grad_weight));
  });
}

Tensor conv_weight_gradient(const Convolution& c, const Tensor& x, const Tensor& grad_output, Tensor grad_bias) {
  Tensor result = Tensor::empty({c.outputs, c.channels / c.groups, c.y.kernel, c.x.kernel}, x.dtype(), outputs_last);
  dispatch_floating(x.dtype(), "conv2d", [&]<class T>(T) {
    kernels::ConvKernels<T>::compute_weight_gradient(c, internal::ensure_layout(x, get_layout(c)).data<T>(),
                                                     internal::ensure_layout(grad_output, get_layout(c)).data<T>(),
                                                     result.mutable_data<T>(),
                                                     grad_bias.defined() ? grad_bias.mutable_data<T>() : nullptr);
  });
  return record({"conv2d_weight_gradient", Keep::inputs}, std::move(result), {x, grad_output}, [c](Pullback& p) {
    if (p.needs(0)) p.give(0, conv_input_gradient(c, p.input(1), p.grad()));
    if (p.needs(1)) p.give(1, convolve(c, p.input(0), p.grad()));
  });
}

// `conv_weight_gradient`, but a pixel of `x` is masked if all the outputs that read it have a zero gradient.
Tensor compute_masked_weight_gradient(const Convolution& c, const Tensor& x, const Tensor& grad_output,
                                      const Tensor& grad_bias) {
  Tensor result = conv_weight_gradient(c, x, grad_output, grad_bias);
  if (all_finite(result)) return result;
  const Tensor use_counts = conv_input_gradient(c, cast(grad_output != 0, x.dtype()), ones(result.shape(), x.dtype()));
  return conv_weight_gradient(c, zero_unused_non_finite(x, use_counts > 0.5), grad_output);
}

Tensor convolve(const Convolution& c, const Tensor& x, const Tensor& weight, const Tensor& bias,
                Activation activation) {
  Tensor result = Tensor::empty({c.batch, c.outputs, c.y.out, c.x.out}, x.dtype(), get_layout(c));
  dispatch_floating(x.dtype(), "conv2d", [&]<class T>(T) {
    kernels::ConvKernels<T>::forward(c, internal::ensure_layout(x, get_layout(c)).data<T>(),
                                     internal::ensure_layout(weight, outputs_last).data<T>(), get_data_or_null<T>(bias),
                                     get_activation_kernel<T>(activation), result.mutable_data<T>());
  });
  const bool is_identity = activation == Activation::none;
  return record({"conv2d", is_identity ? Keep::inputs : Keep::all}, std::move(result), {x, weight, bias},
                [=](Pullback& p) {
                  const Tensor grad_preactivation =
                      is_identity ? p.grad() : activation_backward(activation, p.grad(), p.output());
                  const Tensor grad_bias = p.needs(1) && p.needs(2) && !is_recording()
                                               ? Tensor::empty({c.outputs}, grad_preactivation.dtype())
                                               : Tensor{};
                  if (p.needs(1))
                    p.give(1, compute_masked_weight_gradient(c, p.input(0), grad_preactivation, grad_bias));
                  if (p.needs(2)) p.give(2, grad_bias.defined() ? grad_bias : sum(grad_preactivation, {0, 2, 3}));
                  if (p.needs(0)) p.give(0, conv_input_gradient(c, grad_preactivation, p.input(1)));
                });
}

// Validates the arguments common to convolution and transposed convolution. The caller sets the spatial sizes.
Convolution make_convolution(const char* op, const Tensor& x, const Tensor& weight, const auto& options) {
  require_image_batch(op, x);
  require(weight.rank() == 4 && weight.numel() > 0, "{}: expected a weight with 4 axes, got {}", op, weight.shape());
  require_same_dtype(op, x, weight);
  require_at_least(op, "stride", options.stride, 1);
  require_at_least(op, "padding", options.padding, 0);
  require_at_least(op, "dilation", options.dilation, 1);
  const Shape& w = weight.shape();
  require(options.groups > 0 && w[0] % options.groups == 0,
          "{}: axis 0 of the weight of shape {} is not divisible into {} groups", op, w, options.groups);
  return {.batch = x.size(0),
          .channels = w[1] * options.groups,
          .outputs = w[0],
          .groups = options.groups,
          .y = {0, 0, w[2], options.stride.height, options.padding.height, options.dilation.height},
          .x = {0, 0, w[3], options.stride.width, options.padding.width, options.dilation.width}};
}

Index get_kernel_span(const kernels::WindowAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

Tensor validate_and_convolve(const char* op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                             const ConvOptions& options) {
  Convolution c = make_convolution(op, x, weight, options);
  require(x.size(1) == c.channels, "{}: expected {} input channels, got {}", op, c.channels, x.size(1));
  require_optional(op, "bias", bias, {c.outputs}, x);
  c.y.in = x.size(2);
  c.x.in = x.size(3);
  require(c.y.get_padded_size() >= get_kernel_span(c.y) && c.x.get_padded_size() >= get_kernel_span(c.x),
          "{}: the kernel spans {} x {}, but the padded input is only {} x {}", op, get_kernel_span(c.y),
          get_kernel_span(c.x), c.y.get_padded_size(), c.x.get_padded_size());
  for (kernels::WindowAxis* axis : {&c.y, &c.x})
    axis->out = (axis->get_padded_size() - get_kernel_span(*axis)) / axis->stride + 1;
  c.batch_last = dispatch_floating(x.dtype(), op, [&]<class T>(T) {
    return kernels::ConvKernels<T>::prefers_batch_last(c, x.order() == batch_last);
  });
  if (!is_tracing()) return convolve(c, x, weight, bias, options.activation);
  return activate(
      trace_op(op, {x, weight, bias},
               {to_shape(options.stride), to_shape(options.padding), to_shape(options.dilation), options.groups},
               [&] { return convolve(c, x, weight, bias); }),
      options.activation);
}

}  // namespace

std::string to_string(Size2 size) {
  return size.height == size.width ? std::to_string(size.width) : fmt::format("{}x{}", size.height, size.width);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  return validate_and_convolve("conv2d", x, weight, bias, options);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
  constexpr const char* op = "conv1d";
  const ConvOptions options_2d{expand_1d_option(op, options.stride, 1), expand_1d_option(op, options.padding, 0),
                               expand_1d_option(op, options.dilation, 1), options.groups, options.activation};
  return squeeze_height(
      validate_and_convolve(op, unsqueeze_height(op, x), unsqueeze_height(op, weight), bias, options_2d));
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
  constexpr const char* op = "conv_transpose2d";
  if (is_tracing()) {
    return trace_op(op, {x, weight, bias},
                    {to_shape(options.stride), to_shape(options.padding), to_shape(options.dilation), options.groups,
                     to_shape(options.output_padding)},
                    [&] { return conv_transpose2d(x, weight, bias, options); });
  }
  Convolution c = make_convolution(op, x, weight, options);
  require(x.size(1) == c.outputs, "{}: expected {} input channels, got {}", op, c.outputs, x.size(1));
  require_optional(op, "bias", bias, {c.channels}, x);
  const auto set_axis_sizes = [&](kernels::WindowAxis& axis, Index size, Index output_padding) {
    require(output_padding >= 0 && output_padding < axis.stride,
            "{}: output_padding {} must be non-negative and less than stride {}", op, options.output_padding,
            options.stride);
    axis.out = size;
    axis.in = (size - 1) * axis.stride + get_kernel_span(axis) - 2 * axis.padding + output_padding;
    require(axis.in > 0, "{}: padding {} makes the output empty for an input of shape {}", op, options.padding,
            x.shape());
  };
  set_axis_sizes(c.y, x.size(2), options.output_padding.height);
  set_axis_sizes(c.x, x.size(3), options.output_padding.width);
  const Tensor result = conv_input_gradient(c, x, weight);
  return bias.defined() ? result + reshape(bias, {c.channels, 1, 1}) : result;
}

}  // namespace luge

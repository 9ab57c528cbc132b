#include <luge/core/settings.hpp>
#include <luge/nn/conv.hpp>
#include <luge/nn/init.hpp>

#include "nn/format_option.hpp"
#include "ops/conv_shapes.hpp"

namespace luge::nn {

Convolution::Convolution(Kind kind, Index in, Index out, const ConvLayerOptions& options)
    : in_channels_(in), out_channels_(out), options_(options) {
  const char* name = kind == Kind::conv1d ? "Conv1d" : kind == Kind::conv2d ? "Conv2d" : "ConvTranspose2d";
  CheckSettings(name).positive("in", in).positive("out", out).positive("groups", options.groups);
  require_at_least(name, "kernel", options.kernel, 1);
  require_at_least(name, "stride", options.stride, 1);
  require_at_least(name, "padding", options.padding, 0);
  require_at_least(name, "dilation", options.dilation, 1);
  require(in % options.groups == 0 && out % options.groups == 0,
          "{}: {} input and {} output channels must both be divisible into {} groups", name, in, out, options.groups);
  require(kind == Kind::conv_transpose2d || format_non_default("", options.output_padding, 0).empty(),
          "{}: output_padding applies only to ConvTranspose2d", name);

  const Size2 kernel = kind == Kind::conv1d ? expand_1d_option(name, options.kernel, 1) : options.kernel;
  const Shape shape{kind == Kind::conv_transpose2d ? in : out,
                    (kind == Kind::conv_transpose2d ? out : in) / options.groups, kernel.height, kernel.width};
  const Index fan_in = shape.product(1, 4);
  weight = kind == Kind::conv1d ? init::default_variable(shape.erased(2), fan_in, {{2, 1, 0, 3, 4, 5, 6, 7}})
                                : init::default_variable(shape, fan_in, outputs_last);
  if (options.bias) bias = init::default_variable({out}, fan_in);
}

ConvOptions Convolution::make_op_options(Activation activation) const {
  return {options_.stride, options_.padding, options_.dilation, options_.groups, activation};
}

void Convolution::visit(Visitor& visitor) {
  visitor.parameter("weight", weight, Role::matrix);
  visitor.parameter("bias", bias, Role::bias);
}

std::string Convolution::settings() const {
  return fmt::format("{}, {}, kernel {}", in_channels_, out_channels_, options_.kernel) +
         format_non_default("stride", options_.stride, 1) + format_non_default("padding", options_.padding, 0) +
         format_non_default("output padding", options_.output_padding, 0) +
         format_non_default("dilation", options_.dilation, 1) +
         format_non_default("groups", Size2{options_.groups}, 1) + format_non_default("no bias", !bias.defined());
}

Tensor Conv1d::forward_fused(const Tensor& x, Following& following) const {
  return conv1d(x, weight, bias, make_op_options(take_activation(following)));
}

Tensor Conv2d::forward_fused(const Tensor& x, Following& following) const {
  const Activation activation = take_activation(following);
  const MaxPool2d* pool = MaxPool2d::take(following);
  // These activations are monotonic, so they commute with max pooling and can run on its smaller output.
  return pool != nullptr ? activate((*pool)(forward(x)), activation)
                         : conv2d(x, weight, bias, make_op_options(activation));
}

Tensor ConvTranspose2d::forward(const Tensor& x) const {
  return conv_transpose2d(
      x, weight, bias,
      {options_.stride, options_.padding, options_.output_padding, options_.dilation, options_.groups});
}

std::string Pool::settings() const {
  return fmt::format("kernel {}, stride {}{}", options.kernel, options.stride.value_or(options.kernel),
                     format_non_default("padding", options.padding, 0));
}

const MaxPool2d* MaxPool2d::take(Following& following) {
  const auto* pool = following.empty() ? nullptr : dynamic_cast<const MaxPool2d*>(&*following[0]);
  if (pool != nullptr) following = following.subspan(1);
  return pool;
}

}  // namespace luge::nn

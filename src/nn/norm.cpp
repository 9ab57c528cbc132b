#include <luge/core/settings.hpp>
#include <luge/nn/conv.hpp>
#include <luge/nn/norm.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/norm.hpp>

#include "nn/format_option.hpp"

namespace luge::nn {

Normalisation::Normalisation(const char* name, const Shape& shape, const NormLayerOptions& options)
    : shape_(shape), eps_(options.eps) {
  CheckSettings(name).positive("eps", options.eps).positive("the number of axes", shape.rank());
  for (const Index size : shape) CheckSettings(name).positive("each size", size);
  if (!options.affine) return;
  weight = variable(ones(shape));
  bias = variable(zeros(shape));
}

void Normalisation::visit(Visitor& visitor) {
  visitor.parameter("weight", weight, Role::norm);
  visitor.parameter("bias", bias, Role::norm);
}

std::string Normalisation::settings() const {
  return (shape_.rank() == 1 ? std::to_string(shape_[0]) : luge::to_string(shape_)) +
         format_non_default("eps", eps_, NormLayerOptions{}.eps);
}

BatchNorm::BatchNorm(bool is_2d, Index channels, const BatchNormLayerOptions& options)
    : Normalisation("BatchNorm", channels, {options.eps, options.affine}),
      running_mean(zeros(channels)),
      running_var(ones(channels)),
      num_batches_tracked(zeros({}, i64)),
      is_2d_(is_2d),
      momentum_(options.momentum) {
  CheckSettings("BatchNorm").fraction("momentum", momentum_);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  Following no_layers;
  return forward_fused(x, no_layers);
}

Tensor BatchNorm::forward_fused(const Tensor& x, Following& following) const {
  require((is_2d_ ? x.rank() == 4 : x.rank() == 2 || x.rank() == 3) && x.size(1) == shape_[0],
          "expected input [n, {}{}], got {}", shape_[0], is_2d_ ? ", height, width" : ", optional length", x.shape());
  BatchNormOptions options{
      .training = is_training(), .momentum = momentum_, .eps = eps_, .activation = take_activation(following)};
  if (const MaxPool2d* pool = MaxPool2d::take(following)) options.max_pool = pool->options;
  Tensor result = batch_norm(x, running_mean, running_var, weight, bias, options);
  if (options.training) ++Tensor(num_batches_tracked).edit<Index>()[0];
  return result;
}

std::string BatchNorm::settings() const {
  return Normalisation::settings() + format_non_default("momentum", momentum_, BatchNormLayerOptions{}.momentum);
}

void BatchNorm::visit(Visitor& visitor) {
  Normalisation::visit(visitor);
  visitor.buffer("running_mean", running_mean);
  visitor.buffer("running_var", running_var);
  visitor.buffer("num_batches_tracked", num_batches_tracked);
}

Tensor LayerNorm::forward(const Tensor& x) const { return layer_norm(x, shape_, weight, bias, eps_); }

RMSNorm::RMSNorm(const Shape& shape, const RMSNormOptions& options)
    : Normalisation("RMSNorm", shape, {options.eps, options.affine}) {
  bias = {};
}

Tensor RMSNorm::forward(const Tensor& x) const { return rms_norm(x, shape_, weight, eps_); }

GroupNorm::GroupNorm(Index groups, Index channels, const NormLayerOptions& options)
    : Normalisation("GroupNorm", channels, options), group_count_(groups) {
  require(groups > 0 && channels % groups == 0, "GroupNorm: {} channels are not divisible into {} groups", channels,
          groups);
}

Tensor GroupNorm::forward(const Tensor& x) const {
  require(x.rank() >= 2 && x.size(1) == shape_[0], "expected input [n, {}, *], got {}", shape_[0], x.shape());
  return group_norm(x, group_count_, weight, bias, eps_);
}

}  // namespace luge::nn

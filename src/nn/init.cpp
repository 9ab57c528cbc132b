#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/nn/init.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/shape.hpp>

#include "kernels/blas.hpp"

namespace luge::nn::init {
namespace {

struct Fans {
  double in, out;
};

Fans compute_fans(const Tensor& weight) {
  require(weight.rank() >= 2 && weight.numel() > 0, "init: expected a weight [out, in, *], got {}", weight.shape());
  const Index kernel_size = weight.shape().product(2, weight.rank());
  return {.in = static_cast<double>(weight.size(1) * kernel_size),
          .out = static_cast<double>(weight.size(0) * kernel_size)};
}

double compute_he_std(const Tensor& weight) { return std::sqrt(2 / compute_fans(weight).in); }

double compute_xavier_std(const Tensor& weight, double gain) {
  const Fans fans = compute_fans(weight);
  return gain * std::sqrt(2 / (fans.in + fans.out));
}

void fill_centered_uniform(Tensor weight, double standard_deviation) {
  uniform(std::move(weight), -std::sqrt(3.0) * standard_deviation, std::sqrt(3.0) * standard_deviation);
}

}  // namespace

void constant(Tensor parameter, double value) { parameter.assign(full_like(parameter, value)); }

void uniform(Tensor parameter, double low, double high) {
  CheckSettings("init::uniform").non_negative("high - low", high - low);
  parameter.assign(low + (high - low) * rand(parameter.shape(), parameter.dtype()));
}

void normal(Tensor parameter, double mean, double standard_deviation) {
  CheckSettings("init::normal").non_negative("standard_deviation", standard_deviation);
  parameter.assign(mean + standard_deviation * randn(parameter.shape(), parameter.dtype()));
}

void he_normal(Tensor weight) { normal(weight, 0, compute_he_std(weight)); }

void he_uniform(Tensor weight) { fill_centered_uniform(weight, compute_he_std(weight)); }

void xavier_normal(Tensor weight, double gain) { normal(weight, 0, compute_xavier_std(weight, gain)); }

void xavier_uniform(Tensor weight, double gain) { fill_centered_uniform(weight, compute_xavier_std(weight, gain)); }

void orthogonal(Tensor weight, double gain) {
  const auto columns = static_cast<Index>(compute_fans(weight).in);
  const Index rows = weight.size(0);
  Tensor tall = randn({std::max(rows, columns), std::min(rows, columns)}, f64);
  kernels::orthonormalize_columns(tall.mutable_data<double>(), tall.size(0), tall.size(1));
  weight.assign(cast(reshape(gain * (rows < columns ? transpose(tall) : tall), weight.shape()), weight.dtype()));
}

Tensor default_variable(const Shape& shape, Index fan_in, AxisOrder order) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  Tensor value = variable(Tensor::empty(shape, f32, order));
  uniform(value, -bound, bound);
  return value;
}

}  // namespace luge::nn::init

#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/norm.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "kernels/gemm.hpp"
#include "kernels/norm.hpp"
#include "ops/affine.hpp"
#include "ops/checks.hpp"
#include "ops/decomposition.hpp"
#include "ops/finite_max.hpp"

namespace luge {
namespace {

struct RowNormConfig {
  const char* op;
  Shape shape;
  bool centered;
  double eps;
};

Tensor ensure_row_major(const Tensor& x) { return x.defined() ? internal::ensure_layout(x) : x; }

Tensor decompose_row_norm(const RowNormConfig& config, const Tensors& inputs) {
  const Tensor rows = reshape(inputs[0], {-1, config.shape.numel()});
  const Tensor centered = config.centered ? rows - mean(rows, 1, {.keepdim = true}) : rows;
  const Tensor normalized = centered / sqrt(mean(square(centered), 1, {.keepdim = true}) + config.eps);
  return apply_affine(reshape(normalized, inputs[0].shape()), inputs[1], inputs[2], config.shape);
}

// Whether every row's inverse standard deviation is positive and finite. It is not if the row's squares overflow or the
// row is not finite.
bool has_valid_statistics(const Tensor& statistics) {
  return dispatch_floating(statistics.dtype(), "", [&]<class T>(T) {
    const T* pairs = statistics.data<T>();
    bool valid = true;
    for (Index i = 1, size = statistics.numel(); i < size; i += 2) valid &= (pairs[i] > 0) & (pairs[i] < INFINITY);
    return valid;
  });
}

// The slow path for invalid statistics. Each row is rescaled first, and a row with a zero gradient is masked.
Tensor normalize_scaled(const RowNormConfig& config, const Tensor& x, const Tensor& weight = {},
                        const Tensor& bias = {}) {
  constexpr double headroom = 4;  // keeps differences from overflowing
  Tensor rows = reshape(x, {-1, config.shape.numel()}) / headroom;
  if (config.centered) {
    rows = rows - slice(detach(rows), 1, 0, 1);  // makes a constant row's mean exact
    rows = rows - mean(rows, 1, {.keepdim = true});
  }
  const double sqrt_eps = std::sqrt(config.eps) / headroom;
  const Tensor scale = compute_finite_max(maximum(abs(detach(rows)), sqrt_eps), 1, 1);
  rows = rows / scale;
  const Tensor normalized = rows / sqrt(mean(square(rows), 1, {.keepdim = true}) + square(sqrt_eps / scale));
  return apply_affine(reshape(normalized, x.shape()), weight, bias, config.shape);
}

template <class T>
void compute_gradients(Pullback& p, const RowNormConfig& config, const Tensor& statistics) {
  const Tensor x = ensure_row_major(p.input(0)), weight = ensure_row_major(p.input(1)),
               grad_output = ensure_row_major(p.grad());
  const Index size = config.shape.numel(), rows = x.numel() / size;
  const Index rows_per_task = std::max<Index>(grain_for(2 * size), 8);
  Tensor result = Tensor::empty(x.shape(), x.dtype());
  Tensor sums = Tensor::empty({ceil_div(rows, rows_per_task), 2 * size}, x.dtype());
  const kernels::RowNorm<T> norm{size, config.centered, static_cast<T>(config.eps), get_data_or_null<T>(weight),
                                 nullptr};
  parallel_tasks(sums.size(0), [&, out = result.mutable_data<T>(), partial = sums.mutable_data<T>()](Index task) {
    const Index row = task * rows_per_task;
    kernels::get_norm_kernels<T>().row_backward(norm, x.data<T>() + row * size, statistics.data<T>() + 2 * row,
                                                grad_output.data<T>() + row * size, out + row * size,
                                                partial + task * 2 * size, std::min(rows_per_task, rows - row));
  });
  p.give(0, std::move(result));
  const Tensor totals = sum(sums, 0);
  p.give(1, internal::make_view(totals, config.shape));
  p.give(2, internal::make_view(totals, config.shape, {}, size));
}

Tensor row_norm(const RowNormConfig& config, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  CheckSettings(config.op).non_negative("eps", config.eps);
  const Index size = config.shape.numel();
  require(size > 0 && config.shape.rank() > 0 && x.rank() >= config.shape.rank() &&
              std::equal(config.shape.begin(), config.shape.end(), x.shape().end() - config.shape.rank()),
          "{}: expected an input whose shape ends in {}, got {}", config.op, config.shape, x.shape());
  require_optional(config.op, "weight", weight, config.shape, x);
  require_optional(config.op, "bias", bias, config.shape, x);
  if (is_tracing()) {
    if (!config.centered) return decompose_row_norm(config, {x, weight, bias});
    return trace_op(config.op, {x, weight, bias}, {config.shape, config.eps},
                    [&] { return row_norm(config, x, weight, bias); });
  }
  const Tensor source = ensure_row_major(x), gains = ensure_row_major(weight), shifts = ensure_row_major(bias);
  Tensor result = Tensor::empty(x.shape(), x.dtype());
  Tensor statistics = Tensor::empty({x.numel() / size, 2}, x.dtype());
  dispatch_floating(x.dtype(), config.op, [&]<class T>(T) {
    const kernels::RowNorm<T> norm{size, config.centered, static_cast<T>(config.eps), get_data_or_null<T>(gains),
                                   get_data_or_null<T>(shifts)};
    parallel_for(
        statistics.size(0), grain_for(2 * size),
        [&, out = result.mutable_data<T>(), row_statistics = statistics.mutable_data<T>()](Index begin, Index end) {
          kernels::get_norm_kernels<T>().row_forward(norm, source.data<T>() + begin * size, out + begin * size,
                                                     row_statistics + 2 * begin, end - begin);
        });
  });
  if (!has_valid_statistics(statistics)) return normalize_scaled(config, x, weight, bias);
  return record({config.op, Keep::inputs}, std::move(result), {x, weight, bias}, [=](Pullback& p) {
    if (is_recording())
      return differentiate_decomposition(p, 3,
                                         [&](const Tensors& inputs) { return decompose_row_norm(config, inputs); });
    dispatch_floating(statistics.dtype(), config.op, [&]<class T>(T) { compute_gradients<T>(p, config, statistics); });
  });
}

// A row is one group of one sample: `channels` planes of `plane_size` elements, each with its own weight and bias.
struct GroupLayout {
  Index rows, count, channels, plane_size;

  Index size() const { return channels * plane_size; }
  Index get_first_channel(Index row) const { return row % count * channels; }
};

template <class T>
void group_norm_forward(GroupLayout groups, T eps, const T* x, const T* weight, const T* bias, T* y, T* statistics) {
  parallel_for(groups.rows, grain_for(2 * groups.size()), [=](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      T* values = y + row * groups.size();
      kernels::get_norm_kernels<T>().row_forward({groups.size(), true, eps, nullptr, nullptr}, x + row * groups.size(),
                                                 values, statistics + 2 * row, 1);
      vectorized([=, first = groups.get_first_channel(row)] {
        for (Index channel = 0; channel < groups.channels; ++channel) {
          const T gain = weight[first + channel], shift = bias[first + channel];
#pragma omp simd
          for (Index i = channel * groups.plane_size; i < (channel + 1) * groups.plane_size; ++i)
            values[i] = values[i] * gain + shift;
        }
      });
    }
  });
}

// `sums` receives the per-sample weight gradients, followed by the per-sample bias gradients.
template <class T>
void group_norm_backward(GroupLayout groups, const T* x, const T* weight, const T* statistics, const T* grad_output,
                         T* result, T* sums) {
  parallel_for(groups.rows, grain_for(2 * groups.size()), [=](Index begin, Index end) {
    vectorized([=] {
      for (Index row = begin; row < end; ++row) {
        const T mean = statistics[2 * row], scale = statistics[2 * row + 1];
        const T* gains = weight + groups.get_first_channel(row);
        const Index first = row * groups.channels;
        T offset = 0, centered_scale = 0;
        for (Index plane = first; plane < first + groups.channels; ++plane) {
          double products = 0, total = 0;
          for (Index start = plane * groups.plane_size; start < (plane + 1) * groups.plane_size;
               start += kernels::max_sequential_terms) {
            const Index stop = std::min(start + kernels::max_sequential_terms, (plane + 1) * groups.plane_size);
            T block_products = 0, block_total = 0;
            // With both reductions in one loop, g++ 16 keeps the accumulators in memory.
#pragma omp simd reduction(+ : block_products)
            for (Index i = start; i < stop; ++i) block_products += grad_output[i] * (x[i] - mean);
#pragma omp simd reduction(+ : block_total)
            for (Index i = start; i < stop; ++i) block_total += grad_output[i];
            products += block_products;
            total += block_total;
          }
          sums[plane] = static_cast<T>(products) * scale;
          sums[groups.rows * groups.channels + plane] = static_cast<T>(total);
          centered_scale += gains[plane - first] * sums[plane];
          offset += gains[plane - first] * static_cast<T>(total);
        }
        centered_scale *= scale / static_cast<T>(groups.size());
        offset /= static_cast<T>(groups.size());
        for (Index plane = first; plane < first + groups.channels; ++plane) {
          const T gain = gains[plane - first];
#pragma omp simd
          for (Index i = plane * groups.plane_size; i < (plane + 1) * groups.plane_size; ++i)
            result[i] = (gain * grad_output[i] - centered_scale * (x[i] - mean) - offset) * scale;
        }
      }
    });
  });
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& shape, const Tensor& weight, const Tensor& bias, double eps) {
  return row_norm({"layer_norm", shape, true, eps}, x, weight, bias);
}

Tensor rms_norm(const Tensor& x, const Shape& shape, const Tensor& weight, double eps) {
  return row_norm({"rms_norm", shape, false, eps}, x, weight, {});
}

Tensor group_norm(const Tensor& x, Index groups, const Tensor& weight, const Tensor& bias, double eps) {
  static constexpr const char* op = "group_norm";
  require(x.rank() >= 2 && groups > 0 && x.size(1) % groups == 0,
          "{}: the channels of an input of shape {} are not divisible into {} groups", op, x.shape(), groups);
  require_optional(op, "weight", weight, {x.size(1)}, x);
  require_optional(op, "bias", bias, {x.size(1)}, x);
  CheckSettings(op).non_negative("eps", eps);
  const GroupLayout sizes{x.size(0) * groups, groups, x.size(1) / groups, x.shape().product(2, x.rank())};
  require(sizes.size() > 0, "{}: the groups of input {} are empty", op, x.shape());
  if (is_tracing()) {
    const Tensor normalized = layer_norm(reshape(x, {sizes.rows, sizes.size()}), {sizes.size()}, {}, {}, eps);
    return apply_affine(reshape(normalized, x.shape()), weight, bias, get_channel_shape(x));
  }
  const Tensor gains = weight.defined() ? weight : ones({x.size(1)}, x.dtype());
  const Tensor shifts = bias.defined() ? bias : zeros({x.size(1)}, x.dtype());
  const Tensor source = contiguous(x);
  Tensor result = Tensor::empty(x.shape(), x.dtype()), statistics = Tensor::empty({sizes.rows, 2}, x.dtype());
  dispatch_floating(x.dtype(), op, [&]<class T>(T) {
    group_norm_forward(sizes, static_cast<T>(eps), source.data<T>(), gains.data<T>(), shifts.data<T>(),
                       result.mutable_data<T>(), statistics.mutable_data<T>());
  });
  if (!has_valid_statistics(statistics))
    return apply_affine(normalize_scaled({op, {sizes.size()}, true, eps}, x), weight, bias, get_channel_shape(x));
  return record({op, Keep::inputs}, std::move(result), {source, gains, shifts}, [=](Pullback& p) {
    const Shape& shape = p.shape(0);
    if (is_recording()) {
      return differentiate_decomposition(p, 3, [&](const Tensors& inputs) {
        const Tensor normalized = decompose_row_norm({op, {sizes.size()}, true, eps}, {inputs[0], {}, {}});
        return apply_affine(normalized, inputs[1], inputs[2], get_channel_shape(normalized));
      });
    }
    Tensor grad_input = Tensor::empty(shape, statistics.dtype()),
           sums = Tensor::empty({2, shape[0], shape[1]}, statistics.dtype());
    dispatch_floating(statistics.dtype(), op, [&]<class T>(T) {
      group_norm_backward(sizes, p.input(0).data<T>(), p.input(1).data<T>(), statistics.data<T>(),
                          ensure_row_major(p.grad()).data<T>(), grad_input.mutable_data<T>(), sums.mutable_data<T>());
    });
    p.give(0, std::move(grad_input));
    const Tensor totals = sum(sums, 1);
    p.give(1, internal::make_view(totals, {shape[1]}));
    p.give(2, internal::make_view(totals, {shape[1]}, {}, shape[1]));
  });
}

}  // namespace luge

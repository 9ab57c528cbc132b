// Normalization is monotonic in each channel, so a fused max pool can select from the input first. Only the selected
// values are then normalized and activated, and the full-size result is never materialized.
#include <algorithm>
#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/core/threads.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/norm.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "ops/affine.hpp"
#include "ops/checks.hpp"
#include "ops/decomposition.hpp"
#include "ops/fused_activation.hpp"
#include "ops/pooling_windows.hpp"

namespace luge {
namespace {

// The `ChannelLayout` matrix of a tensor, split into blocks of rows that fit in the cache.
struct RowBlocks {
  RowBlocks(const Tensor& x, const ChannelLayout& layout)
      : width(layout.width()),
        rows(x.numel() / width),
        height(std::clamp<Index>(8192 / width, 32, 1024)),
        count(ceil_div(rows, height)) {}

  Index get_row_count(Index block) const { return std::min(height, rows - block * height); }

  /// Calls `body(block, element_offset, row_count)` for each block, in parallel.
  void for_each(const auto& body) const {
    parallel_for(count, grain_for(height * width), [&](Index begin, Index end) {
      for (Index block = begin; block < end; ++block) body(block, block * height * width, get_row_count(block));
    });
  }

  Index width, rows, height, count;
};

struct Moments {
  Tensor mean, variance;
};

Axes list_reduced_axes(const Tensor& x) {
  Axes axes{0};
  for (int axis = 2; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

// Computes a mean and a sum of squares per block and column, and merges them in double (Chan, Golub and LeVeque, 1979).
template <class T>
Moments compute_moments(const Tensor& x, const ChannelLayout& layout) {
  const RowBlocks blocks(x, layout);
  const Index width = blocks.width;
  const Scratch<T> means(blocks.count * width), squares(blocks.count * width);
  blocks.for_each([&](Index block, Index offset, Index rows) {
    kernels::get_norm_kernels<T>().compute_channel_moments(x.data<T>() + offset, &means[block * width],
                                                           &squares[block * width], rows, width);
  });
  Moments moments{zeros({width}, f64), zeros({width}, f64)};
  auto* mean = moments.mean.mutable_data<double>();
  auto* variance = moments.variance.mutable_data<double>();
  const auto total = static_cast<double>(blocks.rows);
  double merged_rows = 0;
  for (Index block = 0; block < blocks.count; ++block) {
    const auto rows = static_cast<double>(blocks.get_row_count(block));
    const double fraction = rows / (merged_rows + rows), cross = merged_rows * fraction / total, scale = 1 / total;
    for (Index c = 0; c < width; ++c) {
      const double delta = means[block * width + c] - mean[c];
      mean[c] += delta * fraction;
      variance[c] += squares[block * width + c] * scale + delta * delta * cross;
    }
    merged_rows += rows;
  }
  if (const Index samples = layout.samples_per_row(); samples > 1) {
    const Tensor channel_mean = layout.reduce_channels(moments.mean) / samples;
    moments = {channel_mean, layout.reduce_channels(moments.variance +
                                                    square(moments.mean - layout.broadcast_channels(channel_mean))) /
                                 samples};
  }
  if (!all_finite(moments.variance)) {  // the overflow may be limited to a block's sum of squares
    const Axes axes = list_reduced_axes(x);
    return {luge::mean(x, axes), var(x, axes, {.correction = 0})};
  }
  return {cast(moments.mean, x.dtype()), cast(moments.variance, x.dtype())};
}

// An infinite statistic would never decay, so it is not stored.
void update_running_statistics(Tensor& running_mean, Tensor& running_var, const Moments& moments, Index count,
                               double momentum) {
  const double bessel_factor = static_cast<double>(count) / static_cast<double>(count - 1);
  const Tensor next_mean = (1 - momentum) * running_mean + momentum * moments.mean;
  const Tensor next_var = (1 - momentum) * running_var + momentum * bessel_factor * moments.variance;
  if (!all_finite(next_mean) || !all_finite(next_var)) {
    const auto channel = static_cast<Index>(argmin((abs(next_mean) < INFINITY) & (next_var < INFINITY)).item());
    throw NonFinite(fmt::format(
        "batch_norm: channel {} would get running_mean {} and running_var {}, so both are unchanged. Its input or its "
        "statistics are not finite, or its variance overflows {}",
        channel, select(next_mean, 0, channel).item(), select(next_var, 0, channel).item(), next_var.dtype()));
  }
  running_mean.assign(next_mean);
  running_var.assign(next_var);
}

// What the backward pass needs besides the inputs and the output.
struct BatchNormState {
  BatchNormOptions options;
  ChannelLayout layout;
  Tensor mean{}, inverse_std{}, gain{};
  std::optional<PoolingWindows> windows{};
  PoolingWindows::MaxPoolResult pooled{};

  template <class T>
  Tensor apply(const Tensor& x, const Tensor& bias) const {
    Tensor result = Tensor::empty(x.shape(), x.dtype(), x.order());
    const RowBlocks blocks(x, layout);
    const Tensor means = layout.broadcast_channels(mean), gains = layout.broadcast_channels(gain),
                 shifts = layout.broadcast_channels(bias);
    blocks.for_each([&, out = result.mutable_data<T>()](Index, Index offset, Index rows) {
      kernels::get_norm_kernels<T>().apply_channel_affine(x.data<T>() + offset, means.data<T>(), gains.data<T>(),
                                                          shifts.data<T>(), out + offset, rows, blocks.width);
      kernels::activate(get_activation_kernel<T>(options.activation), out + offset, blocks.width, rows, blocks.width);
    });
    return result;
  }

  template <class T>
  void compute_gradients(Pullback& p) const {
    const bool is_ordered = p.input(0).order() == layout.order();
    const Tensor reordered = is_ordered ? Tensor{} : internal::ensure_layout(p.input(0), layout.order());
    const Tensor& x = is_ordered ? p.input(0) : reordered;  // no extra reference, so that its buffer is reusable
    const Tensor& source = windows ? pooled.values : x;
    const bool is_identity = options.activation == Activation::none;
    const Tensor grad_output = internal::ensure_layout(
        is_identity ? p.grad() : activation_backward(options.activation, p.grad(), p.output()), layout.order());
    const RowBlocks blocks(source, layout);
    const Index width = blocks.width;
    const Tensor means = layout.broadcast_channels(mean);
    Tensor partial = Tensor::empty({blocks.count, 2, width}, x.dtype());
    blocks.for_each([&, out = partial.mutable_data<T>()](Index block, Index offset, Index rows) {
      T* sums = out + 2 * block * width;
      kernels::get_norm_kernels<T>().compute_channel_sums(grad_output.data<T>() + offset, source.data<T>() + offset,
                                                          means.data<T>(), sums, sums + width, rows, width);
    });
    const Tensor totals = sum(partial, 0);
    const Tensor grad_bias = layout.reduce_channels(select(totals, 0, 0));
    const Tensor grad_weight = layout.reduce_channels(select(totals, 0, 1)) * inverse_std;
    p.give(1, grad_weight);
    p.give(2, grad_bias);
    if (!p.needs(0)) return;

    // In training mode, the gradient also flows through the batch mean and variance.
    const Tensor statistics_scale =
        gain * (options.training ? -static_cast<double>(x.size(1)) / static_cast<double>(x.numel()) : 0);
    const Tensor gains = layout.broadcast_channels(gain),
                 slopes = layout.broadcast_channels(statistics_scale * inverse_std * grad_weight),
                 offsets = layout.broadcast_channels(statistics_scale * grad_bias);
    const kernels::NormGradCoefficients<T> coefficients{gains.data<T>(), slopes.data<T>(), means.data<T>(),
                                                        offsets.data<T>()};
    if (windows) return p.give(0, windows->max_pool_backward(grad_output, pooled.indices, &coefficients, x));
    Tensor result = internal::reuse_or_allocate(x);
    blocks.for_each([&, out = result.mutable_data<T>()](Index, Index offset, Index rows) {
      kernels::get_norm_kernels<T>().compute_channel_gradient(
          coefficients, x.data<T>() + offset, grad_output.data<T>() + offset, out + offset, rows, width);
    });
    p.give(0, std::move(result));
  }

  Tensor decompose(const Tensors& inputs) const {
    const Tensor& x = inputs[0];
    const Shape shape = get_channel_shape(x);
    const Axes reduced_axes = list_reduced_axes(x);
    const Tensor centered = x - reshape(options.training ? luge::mean(x, reduced_axes) : mean, shape);
    const Tensor scale =
        options.training ? 1 / sqrt(luge::mean(square(centered), reduced_axes) + options.eps) : inverse_std;
    const Tensor y = apply_affine(centered * reshape(scale, shape), inputs[1], inputs[2], shape);
    return activate(windows ? gather_pixels(y, pooled.indices) : y, options.activation);
  }
};

}  // namespace

Tensor batch_norm(const Tensor& x, Tensor running_mean, Tensor running_var, const Tensor& weight, const Tensor& bias,
                  const BatchNormOptions& options) {
  constexpr const char* op = "batch_norm";
  CheckSettings(op).fraction("momentum", options.momentum).positive("eps", options.eps);
  require(x.rank() >= 2 && x.size(1) > 0, "{}: expected input [n, channels, *], got {}", op, x.shape());
  const Index channels = x.size(1), count = x.numel() / channels;
  require(running_mean.defined() && running_var.defined(), "{}: running_mean and running_var must be defined", op);
  require_optional(op, "running_mean", running_mean, {channels}, x);
  require_optional(op, "running_var", running_var, {channels}, x);
  require_optional(op, "weight", weight, {channels}, x);
  require_optional(op, "bias", bias, {channels}, x);

  if (is_tracing()) {
    const Tensor y = trace_op(
        options.training ? "batch_norm in training mode" : op, {x, weight, bias, running_mean, running_var},
        {options.eps}, [&] { return batch_norm(x, running_mean, running_var, weight, bias, {.eps = options.eps}); });
    return activate(options.max_pool ? max_pool2d(y, *options.max_pool) : y, options.activation);
  }

  BatchNormState state{.options = options, .layout = ChannelLayout(x)};
  state.options.training &= count > 1;
  if (options.max_pool) state.windows.emplace("max_pool2d", x, *options.max_pool);
  Tensor result = dispatch_floating(x.dtype(), op, [&]<class T>(T) {
    const NoGrad guard;
    const Tensor source = internal::ensure_layout(x, state.layout.order());
    const Moments moments =
        state.options.training ? compute_moments<T>(source, state.layout) : Moments{clone(running_mean), running_var};
    state.mean = moments.mean;
    state.inverse_std = 1 / sqrt(moments.variance + options.eps);
    state.gain = weight.defined() ? weight * state.inverse_std : state.inverse_std;
    if (state.windows)
      state.pooled = state.windows->max_pool_forward(source, state.layout.broadcast_channels(sign(state.gain)));
    if (state.options.training) update_running_statistics(running_mean, running_var, moments, count, options.momentum);
    return state.apply<T>(state.windows ? state.pooled.values : source, bias.defined() ? bias : zeros_like(state.gain));
  });
  const Keep keep = options.activation == Activation::none ? Keep::inputs : Keep::all;
  return record({op, keep}, std::move(result), {x, weight, bias}, [state = std::move(state)](Pullback& p) {
    if (is_recording())
      return differentiate_decomposition(p, 3, [&](const Tensors& inputs) { return state.decompose(inputs); });
    dispatch_floating(state.gain.dtype(), "batch_norm", [&]<class T>(T) { state.compute_gradients<T>(p); });
  });
}

}  // namespace luge

#include <luge/autograd/record.hpp>
#include <luge/ops/reduce.hpp>

#include "autograd/trace.hpp"
#include "ops/conv_shapes.hpp"
#include "ops/pooling_windows.hpp"

namespace luge {
namespace {

Tensor trace_pool(const char* op, const Tensor& x, const PoolOptions& options, FunctionRef<Tensor()> compute) {
  return trace_op(
      op, {x}, {to_shape(options.kernel), to_shape(options.stride.value_or(options.kernel)), to_shape(options.padding)},
      compute);
}

Tensor trace_pool(const char* op, const Tensor& x, Size2 size, FunctionRef<Tensor()> compute) {
  return trace_op(op, {x}, {to_shape(size)}, compute);
}

// The transpose of `gather_pixels`.
Tensor max_unpool(const Tensor& grad_output, const PoolingWindows& windows, const Tensor& indices) {
  Tensor result = dispatch_floating(indices.dtype(), "",
                                    [&]<class T>(T) { return windows.max_pool_backward<T>(grad_output, indices); });
  return record({"max_unpool", Keep::nothing}, std::move(result), {grad_output},
                [indices](Pullback& p) { p.give(0, gather_pixels(p.grad(), indices)); });
}

Tensor max_pool(const char* op, const Tensor& x, const auto& settings) {
  if (is_tracing()) return trace_pool(op, x, settings, [&] { return max_pool(op, x, settings); });
  PoolingWindows windows(op, x, settings);
  PoolingWindows::MaxPoolResult pooled = windows.max_pool_forward(x);
  return record({op, Keep::nothing}, std::move(pooled.values), {x},
                [windows = std::move(windows), indices = pooled.indices](Pullback& p) {
                  p.give(0, max_unpool(p.grad(), windows, indices));
                });
}

// Average pooling is linear, so its forward and backward passes are transposes of each other.
Tensor apply_avg_pool(const Tensor& x, const PoolingWindows& windows, bool is_backward = false) {
  return record({is_backward ? "spread" : "avg_pool2d", Keep::nothing},
                is_backward ? windows.avg_pool_backward(x) : windows.avg_pool_forward(x), {x},
                [=](Pullback& p) { p.give(0, apply_avg_pool(p.grad(), windows, !is_backward)); });
}

Tensor avg_pool(const char* op, const Tensor& x, const PoolOptions& options) {
  if (is_tracing()) return trace_pool(op, x, options, [&] { return avg_pool(op, x, options); });
  return apply_avg_pool(x, {op, x, options});
}

PoolOptions expand_1d_option(const char* op, const PoolOptions& options) {
  return {luge::expand_1d_option(op, options.kernel, 1),
          luge::expand_1d_option(op, options.stride.value_or(options.kernel), 1),
          luge::expand_1d_option(op, options.padding, 0)};
}

}  // namespace

Tensor max_pool2d(const Tensor& x, const PoolOptions& options) { return max_pool("max_pool2d", x, options); }

Tensor max_pool1d(const Tensor& x, const PoolOptions& options) {
  constexpr const char* op = "max_pool1d";
  return squeeze_height(max_pool(op, unsqueeze_height(op, x), expand_1d_option(op, options)));
}

Tensor adaptive_max_pool2d(const Tensor& x, Size2 size) { return max_pool("adaptive_max_pool2d", x, size); }

Tensor avg_pool2d(const Tensor& x, const PoolOptions& options) { return avg_pool("avg_pool2d", x, options); }

Tensor avg_pool1d(const Tensor& x, const PoolOptions& options) {
  constexpr const char* op = "avg_pool1d";
  return squeeze_height(avg_pool(op, unsqueeze_height(op, x), expand_1d_option(op, options)));
}

Tensor adaptive_avg_pool2d(const Tensor& x, Size2 size) {
  constexpr const char* op = "adaptive_avg_pool2d";
  if (is_tracing()) return trace_pool(op, x, size, [&] { return adaptive_avg_pool2d(x, size); });
  const PoolingWindows windows(op, x, size);
  const bool is_global = size.height * size.width == 1 && x.is_contiguous() && is_floating(x.dtype());
  return is_global ? mean(x, {2, 3}, {.keepdim = true}) : apply_avg_pool(x, windows);  // the mean needs no reordering
}

}  // namespace luge

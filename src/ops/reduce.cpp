#include "kernels/reduce.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include <luge/autograd/record.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/math.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "ops/finite_max.hpp"
#include "ops/masked.hpp"

namespace luge {
namespace {

constexpr ReduceOptions with_keepdim{.keepdim = true};

// The set of axes that a reduction removes.
class ReducedAxes {
 public:
  ReducedAxes(const char* op, const Shape& shape, const Axes& axes)
      : kept_shape_(shape), mask_(axes.rank() == 0 ? ~0U : 0) {
    for (const Index requested_axis : axes) {
      const int axis = shape.axis(requested_axis, op);
      require(!contains(axis), "{}: axis {} is listed twice in {}", op, axis, axes);
      mask_ |= 1U << axis;
    }
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (contains(axis)) count_ *= std::exchange(kept_shape_[axis], 1);
    }
  }

  bool contains(int axis) const { return (mask_ >> axis & 1U) != 0; }
  Index count() const { return count_; }
  const Shape& kept_shape() const { return kept_shape_; }

  Shape get_result_shape(bool keepdim) const {
    if (keepdim) return kept_shape_;
    Shape shape;
    for (int axis = 0; axis < kept_shape_.rank(); ++axis) {
      if (!contains(axis)) shape.push_back(kept_shape_[axis]);
    }
    return shape;
  }

 private:
  Shape kept_shape_;
  unsigned mask_;
  Index count_ = 1;
};

// Calls `body(kernels, data, T{})`, where T is the kernels' result type. uint8 and bool elements are read in place.
void dispatch_kernels(const char* op, const Tensor& x, const auto& body) {
  if (size_of(x.dtype()) == 1)
    return body(kernels::Reduce<Index, std::uint8_t>{}, reinterpret_cast<const std::uint8_t*>(internal::get_bytes(x)),
                Index{});
  dispatch_numeric(x.dtype(), op, [&]<class T>(T) { body(kernels::Reduce<T>{}, x.data<T>(), T{}); });
}

// Reduces each run of axes that are adjacent in memory, one run per pass, without reordering the data.
// `select_kernel(kernels, is_first)` returns the kernel for the first pass or for the later ones.
Tensor reduce_runs(const char* op, const Tensor& x, const ReducedAxes& reduced, bool keepdim, auto select_kernel) {
  Tensor current = internal::ensure_layout(x, x.order());
  const AxisOrder order = x.order();
  bool has_reduced = false;
  for (int level = x.rank() - 1; level >= 0 || !has_reduced;) {
    Shape shape = current.shape();
    kernels::Reduction sizes{1, 1, 1};
    for (int inner = x.rank() - 1; inner > level; --inner) sizes.inner *= shape[order[inner]];
    for (; level >= 0 && !reduced.contains(order[level]); --level) sizes.inner *= shape[order[level]];
    if (level < 0 && has_reduced) break;
    for (; level >= 0 && (reduced.contains(order[level]) || shape[order[level]] == 1); --level)
      sizes.length *= std::exchange(shape[order[level]], 1);
    for (int outer = level; outer >= 0; --outer) sizes.outer *= shape[order[outer]];
    Tensor next = Tensor::empty(shape, is_floating(x.dtype()) ? x.dtype() : i64, order);
    dispatch_kernels(op, current, [&]<class T>(auto kernels, const auto* source, T) {
      select_kernel(kernels, !has_reduced)(source, sizes, next.mutable_data<T>());
    });
    current = std::move(next);
    has_reduced = true;
  }
  return keepdim ? current : internal::make_view(internal::ensure_layout(current), reduced.get_result_shape(false));
}

void require_elements(const char* op, const Tensor& x, const ReducedAxes& reduced) {
  require(reduced.count() > 0, "{}: cannot reduce over an empty axis of shape {}", op, x.shape());
}

Tensor reduce_extremum(const char* op, const Tensor& x, const Axes& axes, ReduceOptions options, auto select_kernel) {
  if (is_tracing())
    return trace_op(op, {x}, {axes, options.keepdim},
                    [&] { return reduce_extremum(op, x, axes, options, select_kernel); });
  const ReducedAxes reduced(op, x.shape(), axes);
  require_elements(op, x, reduced);
  return record(op, reduce_runs(op, x, reduced, options.keepdim, select_kernel), {x}, [=](Pullback& p) {
    const auto is_extremum = []<class T>(T value, T extremum) {
      return ((value == extremum) | (value != value)) ? T{1} : T{0};
    };
    const Tensor extremum_mask =
        internal::map_floating(op, is_extremum, p.input(0), reshape(detach(p.output()), reduced.kept_shape()));
    p.give(0, masked_multiply(extremum_mask,
                              reshape(p.grad(), reduced.kept_shape()) / sum(extremum_mask, axes, with_keepdim)));
  });
}

Tensor find_extremum_index(const char* op, const Tensor& x, const Axes& axes, ReduceOptions options,
                           auto select_kernel) {
  if (is_tracing())
    return trace_op(op, {x}, {axes, options.keepdim},
                    [&] { return find_extremum_index(op, x, axes, options, select_kernel); });
  const ReducedAxes reduced(op, x.shape(), axes);
  require_elements(op, x, reduced);
  AxisOrder reduced_last;
  int level = 0;
  for (const bool is_reduced : {false, true}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (reduced.contains(axis) == is_reduced) reduced_last.axes[level++] = axis;
    }
  }
  const Tensor rows = internal::ensure_layout(x, reduced_last);
  Tensor result = Tensor::empty(reduced.get_result_shape(options.keepdim), i64);
  dispatch_kernels(op, rows, [&](auto kernels, const auto* source, auto) {
    select_kernel(kernels)(source, result.numel(), reduced.count(), result.mutable_data<Index>());
  });
  return result;
}

// The 2-norm in one pass, or an undefined tensor if the squares may have overflowed or lost precision to underflow.
Tensor try_unscaled_norm(const Tensor& x, const ReducedAxes& reduced, bool keepdim) {
  const Tensor squares = reduce_runs("norm", x, reduced, keepdim, []<class Kernels>(Kernels, bool is_first) {
    return is_first ? Kernels::sum_squares : Kernels::sum;
  });
  const bool is_accurate = dispatch_floating(x.dtype(), "norm", [&]<class T>(T) {
    using Limits = std::numeric_limits<T>;
    const T min_sum = static_cast<T>(reduced.count() + 1) * (Limits::min() / Limits::epsilon());
    return kernels::Reduce<T>::all_within(squares.data<T>(), squares.numel(), min_sum, Limits::max());
  });
  if (!is_accurate) return {};
  return record("norm", sqrt(squares), {x}, [shape = reduced.kept_shape()](Pullback& p) {
    const auto derivative = [](auto v, auto norm_value, auto g) { return v / norm_value * g; };
    const Tensor norms = reshape(p.output(), shape), grad_output = reshape(p.grad(), shape);
    p.give(0, is_recording() ? derivative(p.input(0), norms, grad_output)
                             : internal::map_floating("norm", derivative, p.input(0), norms, grad_output));
  });
}

void require_floating(const char* op, const Tensor& x) {
  dispatch_floating(x.dtype(), op, [](auto) {});
}

}  // namespace

Tensor compute_finite_max(const Tensor& x, const Axes& axes, double fallback) {
  const ReducedAxes reduced("max", x.shape(), axes);
  if (reduced.count() == 0) return full(reduced.kept_shape(), fallback, x.dtype());
  const auto apply_fallback = [fallback]<class T>(T value) {
    return ((value - value == 0) & (value != 0)) ? value : static_cast<T>(fallback);
  };
  const Tensor maxima = max(detach(x), axes, with_keepdim);
  if (is_tracing()) return where((abs(maxima) < INFINITY) & (maxima != 0), maxima, fallback);
  return internal::map_floating("max", apply_fallback, maxima);
}

Tensor sum(const Tensor& x, const Axes& axes, ReduceOptions options) {
  if (is_tracing()) return trace_op("sum", {x}, {axes, options.keepdim}, [&] { return sum(x, axes, options); });
  const ReducedAxes reduced("sum", x.shape(), axes);
  Tensor result =
      reduce_runs("sum", x, reduced, options.keepdim, []<class Kernels>(Kernels, bool) { return Kernels::sum; });
  return record({"sum", Keep::nothing}, std::move(result), {x}, [reduced](Pullback& p) {
    p.give(0, broadcast_to(reshape(p.grad(), reduced.kept_shape()), p.shape(0)));
  });
}

Tensor sum_to(const Tensor& x, const Shape& shape) {
  if (is_tracing()) return trace_op("sum_to", {x}, {shape}, [&] { return sum_to(x, shape); });
  if (x.shape() == shape) return x;
  require(broadcast_shapes(x.shape(), shape, "sum_to") == x.shape(), "sum_to: {} does not broadcast to {}", shape,
          x.shape());
  Axes axes;
  const int added = x.rank() - shape.rank();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || shape[axis - added] != x.shape()[axis]) axes.push_back(axis);
  }
  return reshape(sum(x, axes), shape);
}

Tensor mean(const Tensor& x, const Axes& axes, ReduceOptions options) {
  if (is_tracing()) return trace_op("mean", {x}, {axes, options.keepdim}, [&] { return mean(x, axes, options); });
  const Index count = ReducedAxes("mean", x.shape(), axes).count();
  const Tensor total = sum(x, axes, options);
  if (all_finite(total)) return total / count;
  // The sum of finite values may have overflowed. Scaling by a power of two is exact.
  const auto scale = static_cast<double>(2 * std::bit_ceil(static_cast<std::uint64_t>(count)));
  return sum(x / scale, axes, options) / count * scale;
}

Tensor var(const Tensor& x, const Axes& axes, VarianceOptions options) {
  require_floating("var", x);
  const auto count = static_cast<double>(ReducedAxes("var", x.shape(), axes).count());
  require(count > options.correction, "var: the element count {} must be greater than correction {}", count,
          options.correction);
  const auto compute_variance = [&](const Tensor& deviations) {
    return sum(square(deviations), axes, {.keepdim = options.keepdim}) / (count - options.correction);
  };
  const Tensor deviations = x - mean(x, axes, with_keepdim);
  Tensor result = compute_variance(deviations);
  if (is_tracing() || all_finite(result)) return result;
  // The squares may have overflowed. The mean's rounding error may be that large too, so it is subtracted again.
  const Tensor corrected = deviations - mean(deviations, axes, with_keepdim),
               scale = compute_finite_max(abs(corrected), axes, 1);
  return compute_variance(corrected / scale) * reshape(scale, result.shape()) * reshape(scale, result.shape());
}

Tensor max(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return reduce_extremum("max", x, axes, options, []<class Kernels>(Kernels, bool) { return Kernels::max; });
}

Tensor min(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return reduce_extremum("min", x, axes, options, []<class Kernels>(Kernels, bool) { return Kernels::min; });
}

Tensor argmax(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return find_extremum_index("argmax", x, axes, options, []<class Kernels>(Kernels) { return Kernels::argmax; });
}

Tensor argmin(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return find_extremum_index("argmin", x, axes, options, []<class Kernels>(Kernels) { return Kernels::argmin; });
}

Tensor logsumexp(const Tensor& x, const Axes& axes, ReduceOptions options) {
  require_floating("logsumexp", x);
  const Shape shape = ReducedAxes("logsumexp", x.shape(), axes).get_result_shape(options.keepdim);
  const Tensor shift = compute_finite_max(x, axes, 0);
  return reshape(log(sum(exp(x - shift), axes, with_keepdim)) + shift, shape);
}

Tensor norm(const Tensor& x, const Axes& axes, NormOptions options) {
  require_floating("norm", x);
  require(options.p > 0, "norm: p must be positive, got {}", options.p);
  const ReducedAxes reduced("norm", x.shape(), axes);
  if (options.p == 2 && !is_tracing()) {
    if (Tensor result = try_unscaled_norm(x, reduced, options.keepdim); result.defined()) return result;
  }
  const Tensor magnitudes = abs(x);
  if (options.p == 1) return sum(magnitudes, axes, {.keepdim = options.keepdim});
  if (std::isinf(options.p)) return max(magnitudes, axes, {.keepdim = options.keepdim});
  const Tensor scale = compute_finite_max(magnitudes, axes, 1);
  // An exponent below 1 has an infinite derivative at 0, so zeros are masked.
  const auto safe_pow = [](const Tensor& base, double exponent) {
    if (exponent >= 1) return pow(base, exponent);
    const Tensor is_zero = base == 0;
    return where(is_zero, 0, pow(where(is_zero, 1, base), exponent));
  };
  const Tensor total = sum(safe_pow((options.p == 2 ? x : magnitudes) / scale, options.p), axes, with_keepdim);
  return reshape(safe_pow(total, 1 / options.p) * scale, reduced.get_result_shape(options.keepdim));
}

}  // namespace luge

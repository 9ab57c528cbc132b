#include "kernels/pool.hpp"

#include <algorithm>

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pool.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// One vector of channels of one window.
template <class T>
struct Window {
  Extent rows, columns;
  Index width, channels;
  Index channel, count;
  Index output_offset;  ///< In the pooled image.

  /// Calls `visit(offset in the image, pixel index in every lane)`.
  HWY_INLINE void for_each_pixel(const auto& visit) const {
    const auto visit_pixel = [&](Index row, Index column) LUGE_LAMBDA {
      const Index pixel_index = (rows.begin + row) * width + columns.begin + column;
      visit(pixel_index * channels + channel, splat(static_cast<T>(pixel_index)));
    };
    const Index height = rows.end - rows.begin, length = columns.end - columns.begin;
    if (height == 2 && length == 2)
      return visit_pixel(0, 0), visit_pixel(0, 1), visit_pixel(1, 0), visit_pixel(1, 1);  // too short for loops
    for (Index row = 0; row < height; ++row) {
      for (Index column = 0; column < length; ++column) visit_pixel(row, column);
    }
  }

  HWY_INLINE Vec<T> get_scale() const { return splat(1 / static_cast<T>(rows.divisor * columns.divisor)); }
};

template <class T>
HWY_INLINE void for_each_window(const Pooling pooling, const auto& visit) {
  Index start = 0;
  for (const Extent rows : pooling.rows) {
    for (const Extent columns : pooling.columns) {
      for_each_vector<T>(pooling.channels, [&](Index channel, Index count) LUGE_LAMBDA {
        visit(Window<T>{rows, columns, pooling.width, pooling.channels, channel, count, start + channel});
      });
      start += pooling.channels;
    }
  }
}

template <class T>
void max_pool_forward(const Pooling& pooling, const T* x, const T* signs, T* y, T* indices) {
  for_each_window<T>(pooling, [&](const Window<T>& window) LUGE_LAMBDA {
    const Vec<T> sign = signs != nullptr ? load(signs + window.channel, window.count) : splat<T>(1);
    const Index first_pixel = window.rows.begin * window.width + window.columns.begin;
    Vec<T> best = load(x + first_pixel * window.channels + window.channel, window.count);
    Vec<T> best_score = hn::Mul(best, sign);
    Vec<T> best_index = splat(static_cast<T>(first_pixel));
    window.for_each_pixel([&](Index offset, Vec<T> pixel_index) LUGE_LAMBDA {
      const Vec<T> value = load(x + offset, window.count);
      const Vec<T> score = hn::Mul(value, sign);
      const auto is_new_max = hn::Or(hn::Gt(score, best_score), hn::IsNaN(value));
      best = hn::IfThenElse(is_new_max, value, best);
      best_score = hn::IfThenElse(is_new_max, score, best_score);
      best_index = hn::IfThenElse(is_new_max, pixel_index, best_index);
    });
    store(best, y + window.output_offset, window.count);
    store(best_index, indices + window.output_offset, window.count);
  });
}

// `base(offset, channel, count)` returns the value of each element before the gradients of the maxima are added.
template <class T>
HWY_INLINE void scatter_gradients(const Pooling& pooling, const T* grad_output, const T* indices, const T* gains,
                                  T* grad_input, const auto& base) {
  for_each_window<T>(pooling, [&](const Window<T>& window) LUGE_LAMBDA {
    const Vec<T> best_index = load(indices + window.output_offset, window.count);
    Vec<T> value = load(grad_output + window.output_offset, window.count);
    if (gains != nullptr) value = hn::Mul(value, load(gains + window.channel, window.count));
    window.for_each_pixel([&](Index offset, Vec<T> pixel_index) LUGE_LAMBDA {
      store(hn::Add(base(offset, window.channel, window.count),
                    hn::IfThenElseZero(hn::Eq(best_index, pixel_index), value)),
            grad_input + offset, window.count);
    });
  });
}

template <class T>
void max_pool_backward(const Pooling& pooling, const T* grad_output, const T* indices,
                       const NormGradCoefficients<T>* norm_coefficients, const T* x, T* grad_input) {
  const NormGradCoefficients<T> coefficients =
      norm_coefficients != nullptr ? *norm_coefficients : NormGradCoefficients<T>{};
  if (!pooling.is_partition) {
    const Index first = pooling.get_first_offset(), pixel_count = pooling.get_pixel_count();
    if (norm_coefficients != nullptr) {
      get_norm_kernels<T>().compute_channel_gradient(coefficients, x + first, nullptr, grad_input + first, pixel_count,
                                                     pooling.channels);
    } else {
      std::fill_n(grad_input + first, pixel_count * pooling.channels, 0);
    }
    scatter_gradients(pooling, grad_output, indices, coefficients.gain, grad_input,
                      [&](Index offset, Index, Index count) LUGE_LAMBDA { return load(grad_input + offset, count); });
  } else if (norm_coefficients == nullptr) {
    scatter_gradients<T>(pooling, grad_output, indices, nullptr, grad_input,
                         [](Index, Index, Index) LUGE_LAMBDA { return splat<T>(0); });
  } else {
    scatter_gradients(pooling, grad_output, indices, coefficients.gain, grad_input,
                      [&](Index offset, Index channel, Index count) LUGE_LAMBDA {
                        const Vec<T> centered =
                            hn::Sub(load(x + offset, count), load(coefficients.mean + channel, count));
                        return hn::MulAdd(centered, load(coefficients.input_scale + channel, count),
                                          load(coefficients.offset + channel, count));
                      });
  }
}

template <class T>
void avg_pool_forward(const Pooling& pooling, const T* x, T* y) {
  for_each_window<T>(pooling, [&](const Window<T>& window) LUGE_LAMBDA {
    Vec<T> total = splat<T>(0);
    window.for_each_pixel([&](Index offset, Vec<T>)
                              LUGE_LAMBDA { total = hn::Add(total, load(x + offset, window.count)); });
    store(hn::Mul(total, window.get_scale()), y + window.output_offset, window.count);
  });
}

template <class T>
void avg_pool_backward(const Pooling& pooling, const T* grad_output, T* grad_input) {
  const bool overwrite = pooling.is_partition;
  if (!overwrite) std::fill_n(grad_input + pooling.get_first_offset(), pooling.get_pixel_count() * pooling.channels, 0);
  for_each_window<T>(pooling, [&](const Window<T>& window) LUGE_LAMBDA {
    const Vec<T> value = hn::Mul(load(grad_output + window.output_offset, window.count), window.get_scale());
    window.for_each_pixel([&](Index offset, Vec<T>) LUGE_LAMBDA {
      store(overwrite ? value : hn::Add(value, load(grad_input + offset, window.count)), grad_input + offset,
            window.count);
    });
  });
}

template <class T>
static constexpr PoolKernels<T> kernel_table{.max_pool_forward = max_pool_forward<T>,
                                             .max_pool_backward = max_pool_backward<T>,
                                             .avg_pool_forward = avg_pool_forward<T>,
                                             .avg_pool_backward = avg_pool_backward<T>};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(PoolKernels, get_pool_kernels)
#endif

#include "kernels/norm.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/highway.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace luge::kernels::HWY_NAMESPACE {

// The mean of `term(offset, count)` along a row.
template <class T>
HWY_INLINE T compute_row_mean(Index size, const auto& term) {
  constexpr Index chunk_size = 128 * lanes<T>;
  double total = 0;
  for (Index start = 0; start < size; start += chunk_size) {
    Vec<T> sums = splat<T>(0);
    for_each_vector<T>(std::min(chunk_size, size - start), [&](Index offset, Index count) LUGE_LAMBDA {
      sums = hn::Add(sums, fill_tail_lanes<T>(term(start + offset, count), count, 0));
    });
    total += sum_lanes(sums);
  }
  return static_cast<T>(total / static_cast<double>(size));
}

template <class T>
void compute_channel_moments(const T* x, T* means, T* squares, Index rows, Index channels) {
  for_each_vector<T>(channels, [&](Index channel, Index count) LUGE_LAMBDA {
    // Summing the differences from the first row makes the mean of a constant channel exact.
    const Vec<T> origin = load(x + channel, count);
    const Vec<T> total = sum_columns<T>(
        channel, rows, channels, [&](Index offset) LUGE_LAMBDA { return hn::Sub(load(x + offset, count), origin); });
    const Vec<T> mean = hn::MulAdd(total, splat(1 / static_cast<T>(rows)), origin);
    store(mean, means + channel, count);
    const auto square = [&](Index offset) LUGE_LAMBDA {
      const Vec<T> deviation = hn::Sub(load(x + offset, count), mean);
      return hn::Mul(deviation, deviation);
    };
    store(sum_columns<T>(channel, rows, channels, square), squares + channel, count);
  });
}

template <class T>
void apply_channel_affine(const T* x, const T* mean, const T* gain, const T* shift, T* y, Index rows, Index channels) {
  for (Index row = 0; row < rows; ++row, x += channels, y += channels) {
    for_each_vector<T>(channels, [&](Index offset, Index count) LUGE_LAMBDA {
      store(hn::MulAdd(hn::Sub(load(x + offset, count), load(mean + offset, count)), load(gain + offset, count),
                       load(shift + offset, count)),
            y + offset, count);
    });
  }
}

template <class T>
void compute_channel_sums(const T* grad_output, const T* x, const T* mean, T* sums, T* products, Index rows,
                          Index channels) {
  for_each_vector<T>(channels, [&](Index channel, Index count) LUGE_LAMBDA {
    const Vec<T> center = load(mean + channel, count);
    const auto product = [&](Index offset) LUGE_LAMBDA {
      return hn::Mul(load(grad_output + offset, count), hn::Sub(load(x + offset, count), center));
    };
    store(sum_columns<T>(channel, rows, channels, product), products + channel, count);
    store(sum_columns<T>(channel, rows, channels,
                         [&](Index offset) LUGE_LAMBDA { return load(grad_output + offset, count); }),
          sums + channel, count);
  });
}

template <class T>
void compute_channel_gradient(const NormGradCoefficients<T>& coefficients, const T* x, const T* grad_output,
                              T* grad_input, Index rows, Index channels) {
  for (Index row = 0; row < rows; ++row, x += channels, grad_input += channels) {
    apply_channel_affine(x, coefficients.mean, coefficients.input_scale, coefficients.offset, grad_input, 1, channels);
    if (grad_output == nullptr) continue;
    for_each_vector<T>(channels, [&](Index offset, Index count) LUGE_LAMBDA {
      store(hn::MulAdd(load(grad_output + row * channels + offset, count), load(coefficients.gain + offset, count),
                       load(grad_input + offset, count)),
            grad_input + offset, count);
    });
  }
}

template <class T>
HWY_INLINE Vec<T> load_or_default(const T* values, Index offset, Index count, T fallback) {
  return values != nullptr ? load(values + offset, count) : splat(fallback);
}

template <class T>
void row_forward(const RowNorm<T>& settings, const T* x, T* y, T* statistics, Index rows) {
  const RowNorm<T> norm = settings;
  const auto load_centered = [&](Index row, Index offset, Index count) LUGE_LAMBDA {
    return hn::Sub(load(x + row * norm.size + offset, count), splat(statistics[2 * row]));
  };
  // Each pass processes several rows, so that a row's sum does not stall on the previous pass over that row.
  for (Index first = 0; first < rows; first += 8) {
    const Index end = std::min(rows, first + 8);
    for (Index row = first; row < end; ++row) {
      statistics[2 * row] = norm.centered ? x[row * norm.size] : 0;
      if (norm.centered)
        statistics[2 * row] += compute_row_mean<T>(
            norm.size, [&](Index offset, Index count) LUGE_LAMBDA { return load_centered(row, offset, count); });
    }
    for (Index row = first; row < end; ++row) {
      const T variance = compute_row_mean<T>(norm.size, [&](Index offset, Index count) LUGE_LAMBDA {
        return hn::Mul(load_centered(row, offset, count), load_centered(row, offset, count));
      });
      statistics[2 * row + 1] = 1 / std::sqrt(variance + norm.eps);
    }
    for (Index row = first; row < end; ++row) {
      for_each_vector<T>(norm.size, [&](Index offset, Index count) LUGE_LAMBDA {
        const Vec<T> normalized = hn::Mul(load_centered(row, offset, count), splat(statistics[2 * row + 1]));
        store(hn::MulAdd(normalized, load_or_default<T>(norm.weight, offset, count, 1),
                         load_or_default<T>(norm.bias, offset, count, 0)),
              y + row * norm.size + offset, count);
      });
    }
  }
}

template <class T>
void row_backward(const RowNorm<T>& settings, const T* x, const T* statistics, const T* grad_output, T* grad_input,
                  T* sums, Index rows) {
  const RowNorm<T> norm = settings;
  T* const bias_sums = sums + norm.size;
  std::fill_n(sums, 2 * norm.size, 0);
  for (Index row = 0; row < rows; ++row, x += norm.size, grad_output += norm.size, grad_input += norm.size) {
    const Vec<T> mean = splat(statistics[2 * row]), scale = splat(statistics[2 * row + 1]);
    const auto load_normalized = [&](Index offset, Index count)
                                     LUGE_LAMBDA { return hn::Mul(hn::Sub(load(x + offset, count), mean), scale); };
    const auto load_weighted_gradient = [&](Index offset, Index count) LUGE_LAMBDA {
      return hn::Mul(load(grad_output + offset, count), load_or_default<T>(norm.weight, offset, count, 1));
    };
    const Vec<T> mean_gradient = splat(norm.centered ? compute_row_mean<T>(norm.size, load_weighted_gradient) : 0);
    const Vec<T> mean_projection = splat(compute_row_mean<T>(norm.size, [&](Index offset, Index count) LUGE_LAMBDA {
      return hn::Mul(load_weighted_gradient(offset, count), load_normalized(offset, count));
    }));
    for_each_vector<T>(norm.size, [&](Index offset, Index count) LUGE_LAMBDA {
      const Vec<T> g = load(grad_output + offset, count), z = load_normalized(offset, count);
      store(hn::Mul(scale,
                    hn::NegMulAdd(z, mean_projection, hn::Sub(load_weighted_gradient(offset, count), mean_gradient))),
            grad_input + offset, count);
      store(hn::MulAdd(g, z, load(sums + offset, count)), sums + offset, count);
      store(hn::Add(g, load(bias_sums + offset, count)), bias_sums + offset, count);
    });
  }
}

template <class T>
static constexpr NormKernels<T> kernel_table{.compute_channel_moments = compute_channel_moments<T>,
                                             .apply_channel_affine = apply_channel_affine<T>,
                                             .compute_channel_sums = compute_channel_sums<T>,
                                             .compute_channel_gradient = compute_channel_gradient<T>,
                                             .row_forward = row_forward<T>,
                                             .row_backward = row_backward<T>};

}  // namespace luge::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
LUGE_EXPORT_KERNELS(NormKernels, get_norm_kernels)
#endif

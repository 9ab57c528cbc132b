#include "kernels/winograd.hpp"

#include <algorithm>
#include <array>

#include <luge/core/memory.hpp>
#include <luge/core/threads.hpp>

#include "kernels/gemm.hpp"
#include "kernels/gemm_microkernel.hpp"
#include "kernels/reduce.hpp"
#include "kernels/winograd_transforms.hpp"

namespace luge::kernels {
namespace {

constexpr Index plane_count = 16;
constexpr Index tiles_per_block = 48;  // their planes stay in the L2 cache

Index count_tiles(const Convolution& c) { return c.batch * ceil_div(c.y.out, 2) * ceil_div(c.x.out, 2); }

// The 16 matrices of one GEMM operand.
template <class T>
class Planes {
 public:
  // The extra vectors keep rows and planes from mapping to the same cache sets.
  Planes(Index rows, Index columns, Index lanes = get_microkernels<T>().lanes)
      : length(round_up(columns, lanes) + (columns % 128 == 0 ? lanes : 0)),
        stride(rows * length + lanes),
        data_(plane_count * stride) {}

  T* at(Index plane, Index row = 0) const { return &data_[plane * stride + row * length]; }

  const Index length, stride;

 private:
  Scratch<T> data_;
};

// Calls `visit(index - first, pointers to the pixels)` for `count` output tiles, starting at `first`. With `side` 4,
// the pixels are those of the input tile that produces a 2 x 2 output tile. Pixels outside the image point to
// `padding_pixel`.
template <int side, class T>
void for_each_tile(const Convolution& c, Index first, Index count, T* images, T* padding_pixel, const auto& visit) {
  constexpr bool is_input = side == 4;
  const Index height = is_input ? c.y.in : c.y.out, width = is_input ? c.x.in : c.x.out,
              stride = is_input ? c.channels : c.outputs;
  const Index tile_columns = ceil_div(c.x.out, 2), tile_rows = ceil_div(c.y.out, 2);
  Index column = first % tile_columns, row = first / tile_columns % tile_rows, image = first / tile_columns / tile_rows;
  for (Index index = 0; index < count; ++index) {
    const Index top = 2 * row - (is_input ? c.y.padding : 0), left = 2 * column - (is_input ? c.x.padding : 0);
    const bool is_interior = top >= 0 && left >= 0 && top + side <= height && left + side <= width;
    std::array<T*, side * side> pixels;
    for (Index i = 0; i < side; ++i) {
      for (Index j = 0; j < side; ++j) {
        const Index y = top + i, x = left + j;
        const bool is_valid = is_interior || (y >= 0 && y < height && x >= 0 && x < width);
        pixels[i * side + j] = is_valid ? images + ((image * height + y) * width + x) * stride : padding_pixel;
      }
    }
    visit(index, pixels.data());
    if (++column == tile_columns) column = 0, ++row;
    if (row == tile_rows) row = 0, ++image;
  }
}

template <class T>
void transform_input_tiles(const Convolution& c, Index first, Index count, const T* input, const T* zeros,
                           const Planes<T>& target) {
  const auto transform = get_winograd_transforms<T>().transform_input;
  for_each_tile<4>(c, first, count, input, zeros, [&](Index index, const T* const* pixels) {
    transform(pixels, target.at(0, index), target.stride, c.channels);
  });
}

// Pointers to the nine taps of input channel `channel`, starting at output channel `output`.
template <class T>
std::array<T*, 9> get_taps(const Convolution& c, T* weight, Index channel, Index output) {
  std::array<T*, 9> taps{};
  for (Index tap = 0; tap < 9; ++tap) taps[tap] = weight + (tap * c.channels + channel) * c.outputs + output;
  return taps;
}

}  // namespace

bool should_use_winograd(const Convolution& c) {
  const bool is_supported =
      c.y.kernel == 3 && c.x.kernel == 3 && c.groups * c.y.stride * c.x.stride * c.y.dilation * c.x.dilation == 1;
  // The input transform is amortized over the output channels, the output transform over the input channels, and the
  // weight transform over the tiles.
  return is_supported && std::min(c.channels, c.outputs) >= 16 &&
         count_tiles(c) >= 24 + c.channels * c.outputs / 8192 && 5 * count_tiles(c) < 2 * c.batch * c.y.out * c.x.out;
}

template <class T>
void Winograd<T>::forward(const Convolution& c, const T* input, const T* weight, const T* bias,
                          ArrayFunction<T> activation, T* output) {
  const GemmMicrokernels<T>& microkernels = get_microkernels<T>();
  const WinogradTransforms<T>& transform = get_winograd_transforms<T>();
  const Index width = std::min(microkernels.panel_width, c.outputs), panel_count = ceil_div(c.outputs, width);
  const auto get_panel_width = [&](Index panel) { return std::min(width, c.outputs - panel * width); };
  const Planes<T> weights(panel_count * c.channels, width);
  parallel_for(panel_count * c.channels, grain_for(plane_count * width / 2), [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      transform.transform_weight(get_taps(c, weight, row % c.channels, row / c.channels * width).data(),
                                 weights.at(0, row), weights.stride, get_panel_width(row / c.channels));
    }
  });

  const PooledVector<T> zeros(c.channels);
  parallel_for(count_tiles(c), tiles_per_block, [&](Index first, Index end) {
    const Planes<T> inputs(tiles_per_block, c.channels), outputs(tiles_per_block, width);
    const Scratch<T> discarded(width);
    transform_input_tiles(c, first, end - first, input, zeros.data(), inputs);
    for (Index panel = 0; panel < panel_count; ++panel) {
      const Index columns = get_panel_width(panel);
      for (Index plane = 0; plane < plane_count; ++plane) {
        microkernels.multiply({.rows = end - first,
                               .columns = columns,
                               .k = c.channels,
                               .a = inputs.at(plane),
                               .a_row_stride = inputs.length,
                               .b = weights.at(plane, panel * c.channels),
                               .b_k_stride = weights.length,
                               .c = outputs.at(plane),
                               .c_row_stride = outputs.length,
                               .bias = bias != nullptr && plane == bias_plane ? bias + panel * width : nullptr});
      }
      for_each_tile<2>(c, first, end - first, output + panel * width, discarded.data(),
                       [&](Index index, T* const* pixels) {
                         transform.compute_output(outputs.at(0, index), outputs.stride, pixels, columns);
                         for (T* pixel : std::span(pixels, 4)) activate(activation, pixel, columns, 1, columns);
                       });
    }
  });
}

template <class T>
void Winograd<T>::compute_weight_gradient(const Convolution& c, const T* input, const T* grad_output, T* result,
                                          T* grad_bias) {
  const GemmMicrokernels<T>& microkernels = get_microkernels<T>();
  const WinogradTransforms<T>& transform = get_winograd_transforms<T>();
  // Each task computes a partial sum over one partition of the tiles, for one panel of output channels.
  const Index width = std::min<Index>(64, c.outputs), panel_count = ceil_div(c.outputs, width);
  const Index tile_count = count_tiles(c), size = 9 * c.channels * c.outputs;
  const Index partition_count = count_partial_sums(
      tile_count, std::max<Index>(1 + panel_count % 2, std::min(tile_count / 1024, 8 / panel_count) * 2));
  const Scratch<T> sums(partition_count == 1 ? 0 : partition_count * size);
  PooledVector<T> bias_sums(partition_count * c.outputs);
  const PooledVector<T> zeros(std::max(c.channels, width));
  parallel_tasks(partition_count * panel_count, [&](Index task) {
    const Index partition = task / panel_count, output = task % panel_count * width,
                columns = std::min(width, c.outputs - output);
    const Index begin = tile_count * partition / partition_count, end = tile_count * (partition + 1) / partition_count;
    const Index k = ceil_div(end - begin, ceil_div(end - begin, 64));
    const Planes<T> inputs(k, c.channels), gradients(k, columns), totals(c.channels, columns);
    for (Index first = begin; first < end; first += k) {
      const Index count = std::min(k, end - first);
      transform_input_tiles(c, first, count, input, zeros.data(), inputs);
      for_each_tile<2>(c, first, count, grad_output + output, zeros.data(), [&](Index index, const T* const* pixels) {
        transform.transform_gradient(pixels, gradients.at(0, index), gradients.stride, columns);
      });
      for (Index plane = 0; plane < plane_count; ++plane) {
        microkernels.multiply({.rows = c.channels,
                               .columns = columns,
                               .k = count,
                               .a = inputs.at(plane),
                               .a_row_stride = 1,
                               .a_k_stride = inputs.length,
                               .b = gradients.at(plane),
                               .b_k_stride = gradients.length,
                               .c = totals.at(plane),
                               .c_row_stride = totals.length,
                               .accumulate = first > begin});
      }
      if (grad_bias == nullptr) continue;
      microkernels.sum_rows({gradients.at(bias_plane), gradients.length}, count, columns, gradients.at(0));
      microkernels.add_rows({&bias_sums[partition * c.outputs + output], 0}, {gradients.at(0), 0}, {}, 1, columns);
    }
    for (Index channel = 0; channel < c.channels; ++channel) {
      transform.compute_grad_weight(
          totals.at(0, channel), totals.stride,
          get_taps(c, partition_count == 1 ? result : &sums[partition * size], channel, output).data(), columns);
    }
  });
  if (partition_count != 1) Reduce<T>::sum(sums.data(), {1, partition_count, size}, result);
  if (grad_bias != nullptr) Reduce<T>::sum(bias_sums.data(), {1, partition_count, c.outputs}, grad_bias);
}

template struct Winograd<float>;
template struct Winograd<double>;

}  // namespace luge::kernels

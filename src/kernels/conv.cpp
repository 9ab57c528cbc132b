#include "kernels/conv.hpp"

#include <algorithm>

#include "kernels/conv_batch_last.hpp"
#include "kernels/conv_width_folding.hpp"
#include "kernels/packed.hpp"
#include "kernels/padded.hpp"
#include "kernels/reduce.hpp"
#include "kernels/winograd.hpp"

namespace luge::kernels {
namespace {

// The sizes and strides derived from a Convolution. Strides refer to the padded input.
struct ConvPlan : Convolution {
  explicit ConvPlan(const Convolution& shape) : Convolution(shape) {
    // A 1 x 1 kernel with stride 1 and no padding treats all pixels alike, so the image is flattened to one row.
    if (y.kernel * x.kernel * y.stride * x.stride == 1 && y.padding + x.padding == 0) {
      x.in = x.out = y.in * x.in;
      y.in = y.out = 1;
    }
  }

  Index get_group_channels() const { return channels / groups; }
  Index get_group_outputs() const { return outputs / groups; }
  /// The number of terms in one output's sum: the k of the GEMM.
  Index get_window_size() const { return y.kernel * x.kernel * get_group_channels(); }
  /// The GEMM microkernel would use only one lane, so depthwise convolutions are vectorized over the channels.
  bool is_depthwise() const { return groups > 1 && get_group_channels() == 1 && get_group_outputs() == 1; }
  bool is_padded() const { return y.padding + x.padding > 0; }

  /// A row of the window is read as `get_run_count()` contiguous runs of `get_run_length()` elements.
  Index get_run_count() const { return groups == 1 && x.dilation == 1 ? 1 : x.kernel; }
  Index get_run_length() const { return x.kernel * get_group_channels() / get_run_count(); }

  Index get_row_size() const { return x.get_padded_size() * channels; }
  Index get_image_size() const { return y.get_padded_size() * get_row_size(); }
  Index get_pixel_stride() const { return x.stride * channels; }
  Index get_tap_offset(Index ky, Index kx) const {
    return ky * y.dilation * get_row_size() + kx * x.dilation * channels;
  }
  Index get_window_offset(Index image, Index row, Index column) const {
    return image * get_image_size() + row * y.stride * get_row_size() + column * get_pixel_stride();
  }
  Index get_output_offset(Index image, Index row, Index column) const {
    return ((image * y.out + row) * x.out + column) * outputs;
  }
  /// The offset of input row `row` in a padded image.
  Index get_unpadded_offset(Index row) const { return (row + y.padding) * get_row_size() + x.padding * channels; }
};

// Partitions the output into rectangles that fit in the cache.
struct PatchGrid {
  struct Patch {
    Index image, row, rows, column, columns;
  };

  explicit PatchGrid(const ConvPlan& p)
      : plan(p),
        column_count(ceil_div(p.x.out, max_pixels)),
        width(ceil_div(p.x.out, column_count)),
        row_count(ceil_div(p.y.out, max_pixels / width)),
        height(ceil_div(p.y.out, row_count)) {}

  Index size() const { return plan.batch * row_count * column_count; }
  Patch operator[](Index index) const {
    const Index row = index / column_count % row_count * height, column = index % column_count * width;
    return {index / column_count / row_count, row, std::min(height, plan.y.out - row), column,
            std::min(width, plan.x.out - column)};
  }

  static constexpr Index max_pixels = 448;
  const ConvPlan& plan;
  Index column_count, width, row_count, height;
};

// `problem` holds the weights and the bias; `input` and `output` point to the patch's first pixel.
template <class T>
void forward_patch(const ConvPlan& p, const PatchGrid::Patch& patch, Panel<T> problem, const T* input, T* output) {
  // One microkernel call covers the full window, unless its rows are not contiguous or its weights exceed the cache.
  const bool full_window = p.get_run_count() == 1 && p.get_window_size() <= 2048;
  const T* const weights = problem.b;
  problem.rows = patch.columns;
  problem.k = p.get_run_length();
  problem.segment_count = full_window ? p.y.kernel : p.get_run_count();
  problem.a_row_stride = p.get_pixel_stride();
  problem.a_segment_stride = full_window ? p.get_tap_offset(1, 0) : p.get_tap_offset(0, 1);
  problem.b_segment_stride = p.get_run_length() * problem.b_k_stride;
  problem.c_row_stride = p.outputs;
  const auto multiply = get_microkernels<T>().multiply;
  for (Index ky = 0; ky < (full_window ? 1 : p.y.kernel); ++ky) {
    problem.b = weights + ky * p.get_run_count() * problem.b_segment_stride;
    problem.accumulate = ky > 0;
    for (Index row = 0; row < patch.rows; ++row) {
      problem.a = input + p.get_window_offset(0, row, 0) + p.get_tap_offset(ky, 0);
      problem.c = output + p.get_output_offset(0, row, 0);
      multiply(problem);
    }
  }
}

template <class T>
void forward_depthwise(const ConvPlan& p, const PatchGrid::Patch& patch, const T* weight, const T* bias, const T* input,
                       T* output) {
  for (Index row = 0; row < patch.rows; ++row) {
    get_microkernels<T>().multiply_elementwise({.rows = patch.columns,
                                                .columns = p.outputs,
                                                .k = p.x.kernel,
                                                .segment_count = p.y.kernel,
                                                .a = input + p.get_window_offset(0, row, 0),
                                                .a_row_stride = p.get_pixel_stride(),
                                                .a_k_stride = p.get_tap_offset(0, 1),
                                                .a_segment_stride = p.get_tap_offset(1, 0),
                                                .b = weight,
                                                .b_k_stride = p.outputs,
                                                .b_segment_stride = p.x.kernel * p.outputs,
                                                .c = output + p.get_output_offset(0, row, 0),
                                                .c_row_stride = p.outputs,
                                                .bias = bias});
  }
}

// Adds one image's input gradient to `total`, a padded image. Each pixel of `grad_output` times the weights is one
// window of it.
template <class T>
void scatter_windows(const ConvPlan& p, const PackedMatrices<T>& weights, const T* grad_output, T* total) {
  const Index pixel_count = p.y.out * p.x.out;
  const Index block_size = std::min(pixel_count, std::clamp<Index>(8192 / p.get_window_size() / 24, 1, 8) * 24);
  const Scratch<T> windows(block_size * p.get_window_size());
  const auto add_rows = get_microkernels<T>().add_rows;
  for (Index group = 0; group < p.groups; ++group) {
    for (Index first = 0, row = 0, column = 0; first < pixel_count; first += block_size) {
      const Index count = std::min(block_size, pixel_count - first);
      weights.multiply({grad_output + first * p.outputs + group * p.get_group_outputs(), p.outputs}, count,
                       {windows.data(), p.get_window_size()}, nullptr, false, group);
      for (Index pixel = 0; pixel < count; ++pixel) {
        T* window_origin = total + p.get_window_offset(0, row, column) + group * p.get_group_channels();
        for (Index run = 0; run < p.get_run_count(); ++run) {
          add_rows({window_origin + p.get_tap_offset(0, run), p.get_tap_offset(1, 0)},
                   {&windows[pixel * p.get_window_size() + run * p.get_run_length()],
                    p.get_run_count() * p.get_run_length()},
                   {}, p.y.kernel, p.get_run_length());
        }
        if (++column == p.x.out) column = 0, ++row;
      }
    }
  }
}

template <class T>
void scatter_depthwise(const ConvPlan& p, const T* weight, const T* grad_output, T* total) {
  for (Index row = 0; row < p.y.out; ++row) {
    for (Index tap = 0; tap < p.get_window_size(); ++tap) {
      T* const first = total + p.get_window_offset(0, row, 0) + p.get_tap_offset(tap / p.x.kernel, tap % p.x.kernel);
      get_microkernels<T>().add_rows({first, p.get_pixel_stride()},
                                     {grad_output + p.get_output_offset(0, row, 0), p.outputs},
                                     {weight + tap * p.outputs, 0}, p.x.out, p.outputs);
    }
  }
}

// Adds a patch's contribution to `columns` columns of the weight gradient `total`, or with `overwrite`, stores it.
template <class T>
void correlate_patch(const ConvPlan& p, const PatchGrid::Patch& patch, const T* input, const T* grad_output,
                     Index columns, bool overwrite, T* total) {
  const GemmMicrokernels<T>& microkernels = get_microkernels<T>();
  Panel<T> problem{.rows = p.get_run_length(),
                   .columns = columns,
                   .k = patch.columns,
                   .segment_count = patch.rows,
                   .a_row_stride = 1,
                   .a_k_stride = p.get_pixel_stride(),
                   .a_segment_stride = p.get_window_offset(0, 1, 0),
                   .b = grad_output,
                   .b_k_stride = p.outputs,
                   .b_segment_stride = p.get_output_offset(0, 1, 0),
                   .c_row_stride = p.outputs,
                   .accumulate = !overwrite};
  const Index row_length = round_up(columns, microkernels.lanes);
  const bool read_in_place = columns == p.outputs && columns == row_length;
  const Scratch<T> packed(read_in_place ? 0 : patch.rows * patch.columns * row_length);
  if (!read_in_place) {
    for (Index row = 0; row < patch.rows; ++row) {
      microkernels.pack(grad_output + row * problem.b_segment_stride, p.outputs,
                        &packed[row * patch.columns * row_length], row_length, patch.columns, columns);
    }
    problem.b = packed.data();
    problem.b_k_stride = row_length;
    problem.b_segment_stride = patch.columns * row_length;
  }
  for (Index ky = 0; ky < p.y.kernel; ++ky) {
    for (Index run = 0; run < p.get_run_count(); ++run) {
      problem.a = input + p.get_tap_offset(ky, run);
      problem.c = total + (ky * p.get_run_count() + run) * p.get_run_length() * p.outputs;
      microkernels.multiply(problem);
    }
  }
}

template <class T>
void correlate_depthwise(const ConvPlan& p, const PatchGrid::Patch& patch, const T* input, const T* grad_output,
                         bool overwrite, T* total) {
  for (Index ky = 0; ky < p.y.kernel; ++ky) {
    get_microkernels<T>().multiply_elementwise({.rows = p.x.kernel,
                                                .columns = p.outputs,
                                                .k = patch.columns,
                                                .segment_count = patch.rows,
                                                .a = input + p.get_tap_offset(ky, 0),
                                                .a_row_stride = p.get_tap_offset(0, 1),
                                                .a_k_stride = p.get_pixel_stride(),
                                                .a_segment_stride = p.get_window_offset(0, 1, 0),
                                                .b = grad_output,
                                                .b_k_stride = p.outputs,
                                                .b_segment_stride = p.get_output_offset(0, 1, 0),
                                                .c = total + ky * p.x.kernel * p.outputs,
                                                .c_row_stride = p.outputs,
                                                .accumulate = !overwrite});
  }
}

// The weight columns of each task: one panel of one group, or all columns of a depthwise convolution.
struct ColumnPanels {
  ColumnPanels(const ConvPlan& p, Index panel_width)
      : columns_per_group(p.is_depthwise() ? p.outputs : p.get_group_outputs()),
        width(p.is_depthwise() ? p.outputs : panel_width),
        panels_per_group(ceil_div(columns_per_group, width)),
        size(p.outputs / columns_per_group * panels_per_group) {}

  Index get_group(Index index) const { return index / panels_per_group; }
  Index get_first_column(Index index) const {
    return get_group(index) * columns_per_group + index % panels_per_group * width;
  }
  Index get_column_count(Index index) const {
    return std::min(width, columns_per_group - index % panels_per_group * width);
  }

  Index columns_per_group, width, panels_per_group, size;
};

// With stride 1, the input gradient is itself a convolution, with a flipped kernel. Returns its shape, whose padding
// may be negative.
Convolution flip_kernel(Convolution shape) {
  std::swap(shape.channels, shape.outputs);
  for (WindowAxis* axis : {&shape.y, &shape.x}) {
    std::swap(axis->in, axis->out);
    axis->padding = axis->kernel - 1 - axis->padding;
  }
  return shape;
}

template <class T>
void convolve_with_flipped_kernel(const Convolution& shape, const T* grad_output, const T* weight, T* result) {
  const Index tap_count = shape.y.kernel * shape.x.kernel, size = shape.channels * shape.outputs;
  const Scratch<T> flipped_weight(tap_count * size);
  parallel_for(tap_count, grain_for(size), [&](Index begin, Index end) {
    for (Index tap = begin; tap < end; ++tap) {
      get_microkernels<T>().transpose(weight + (tap_count - 1 - tap) * size, shape.outputs, &flipped_weight[tap * size],
                                      shape.channels, shape.channels, shape.outputs, false);
    }
  });
  ConvKernels<T>::forward(flip_kernel(shape), grad_output, flipped_weight.data(), nullptr, nullptr, result);
}

}  // namespace

template <class T>
bool ConvKernels<T>::prefers_batch_last(const Convolution& shape, bool input_is_batch_last) {
  const Index lanes = get_microkernels<T>().lanes;
  const bool is_supported = shape.groups * shape.y.stride * shape.x.stride * shape.y.dilation * shape.x.dilation == 1;
  const bool fills_vectors = shape.batch > 0 && 4 * shape.batch >= 3 * round_up(shape.batch, lanes);
  return is_supported && fills_vectors && shape.outputs < (input_is_batch_last ? 2 * lanes : lanes);
}

template <class T>
void ConvKernels<T>::forward(const Convolution& shape, const T* input, const T* weight, const T* bias,
                             ArrayFunction<T> activation, T* output) {
  if (shape.batch_last) return BatchLastConv<T>::forward(shape, input, weight, bias, activation, output);
  if (should_use_winograd(shape)) return Winograd<T>::forward(shape, input, weight, bias, activation, output);
  // The zeros of a widened kernel would propagate an infinity or NaN to outputs whose windows do not contain it.
  const Index input_size = shape.batch * shape.y.in * shape.x.in * shape.channels;
  if (const WidthFolding folding(shape, get_microkernels<T>().lanes);
      folding.is_profitable() && get_math_kernels<T>().all_finite(input, input_size)) {
    const Scratch<T> wide_weight(folding.get_weight_size()), wide_bias(folding.folded.outputs);
    folding.widen_parameters(weight, bias, wide_weight.data(), wide_bias.data());
    return forward(folding.folded, input, wide_weight.data(), wide_bias.data(), activation, output);
  }
  const ConvPlan p(shape);
  const PaddedImages<T> padded(input, p.batch, p.y, p.x, p.channels);
  const PackedMatrices<T> weights({weight, p.outputs, 1}, p.get_window_size(), p.get_group_outputs(),
                                  p.is_depthwise() ? 0 : p.groups, p.get_group_outputs());
  const PatchGrid patches(p);
  const ColumnPanels columns(p, get_microkernels<T>().panel_width);
  const Index grain = grain_for(patches.width * patches.height * p.get_window_size() / 2);
  parallel_for(patches.size() * columns.size, grain, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const PatchGrid::Patch patch = patches[task / columns.size];
      const Index panel_index = task % columns.size;
      const T* patch_input = padded.data() + p.get_window_offset(patch.image, patch.row, patch.column) +
                             columns.get_group(panel_index) * p.get_group_channels();
      T* patch_output =
          output + p.get_output_offset(patch.image, patch.row, patch.column) + columns.get_first_column(panel_index);
      if (p.is_depthwise()) {
        forward_depthwise(p, patch, weight, bias, patch_input, patch_output);
      } else {
        Panel<T> problem = weights.get_panel(panel_index % columns.panels_per_group, columns.get_group(panel_index));
        if (bias != nullptr) problem.bias = bias + columns.get_first_column(panel_index);
        forward_patch(p, patch, problem, patch_input, patch_output);
      }
      // A patch is either full rows or part of one row, so its pixels are contiguous.
      activate(activation, patch_output, p.outputs, patch.rows * patch.columns, columns.get_column_count(panel_index));
    }
  });
}

template <class T>
void ConvKernels<T>::compute_input_gradient(const Convolution& shape, const T* grad_output, const T* weight,
                                            T* result) {
  if (shape.batch_last || should_use_winograd(flip_kernel(shape)))
    return convolve_with_flipped_kernel(shape, grad_output, weight, result);
  const ConvPlan p(shape);
  const PackedMatrices<T> weights({weight, 1, p.outputs}, p.get_group_outputs(), p.get_window_size(),
                                  p.is_depthwise() ? 0 : p.groups, p.get_group_outputs());
  const Index length = p.x.in * p.channels;
  const Index grain = grain_for(p.get_output_offset(1, 0, 0) * p.get_window_size() / 32);
  parallel_for(p.batch, grain, [&](Index begin, Index end) {
    const Scratch<T> padded(p.is_padded() ? p.get_image_size() : 0);
    for (Index image = begin; image < end; ++image) {
      T* const target = result + image * p.y.in * length;
      T* const total = p.is_padded() ? padded.data() : target;
      std::fill_n(total, p.get_image_size(), 0);
      if (p.is_depthwise()) {
        scatter_depthwise(p, weight, grad_output + p.get_output_offset(image, 0, 0), total);
      } else {
        scatter_windows(p, weights, grad_output + p.get_output_offset(image, 0, 0), total);
      }
      for (Index row = 0; p.is_padded() && row < p.y.in; ++row)
        std::copy_n(total + p.get_unpadded_offset(row), length, target + row * length);
    }
  });
}

template <class T>
void ConvKernels<T>::compute_weight_gradient(const Convolution& shape, const T* input, const T* grad_output, T* result,
                                             T* grad_bias) {
  if (shape.batch_last) return BatchLastConv<T>::compute_weight_gradient(shape, input, grad_output, result, grad_bias);
  if (should_use_winograd(shape))
    return Winograd<T>::compute_weight_gradient(shape, input, grad_output, result, grad_bias);
  if (const WidthFolding folding(shape, get_microkernels<T>().lanes); folding.is_profitable()) {
    const Scratch<T> wide_weight(folding.get_weight_size()),
        wide_bias(grad_bias != nullptr ? folding.folded.outputs : 0);
    compute_weight_gradient(folding.folded, input, grad_output, wide_weight.data(), wide_bias.data());
    return folding.reduce_gradients(wide_weight.data(), wide_bias.data(), result, grad_bias);
  }
  const ConvPlan p(shape);
  const PaddedImages<T> padded(input, p.batch, p.y, p.x, p.channels);
  const PatchGrid patches(p);
  const ColumnPanels columns(p, get_microkernels<T>().panel_width);
  // A small weight yields few tasks, so the patches are partitioned too, with one partial sum per partition.
  const Index size = p.get_window_size() * p.outputs;
  const Index parallel_partitions = std::clamp<Index>((1 << 18) / size / 2 * 2, columns.size == 1 ? 2 : 1, 16);
  const Index partition_count =
      std::min(patches.size(), count_partial_sums(p.batch * p.y.out * p.x.out, parallel_partitions));
  const Scratch<T> sums(partition_count == 1 ? 0 : partition_count * size),
      bias_sums(grad_bias != nullptr ? patches.size() * p.outputs : 0);
  const Index work =
      patches.size() * patches.width * patches.height * p.get_window_size() / std::max<Index>(partition_count, 1);
  parallel_for(partition_count * columns.size, grain_for(work / 2), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index partition = task / columns.size, panel_index = task % columns.size;
      const Index first = patches.size() * partition / partition_count;
      T* total = (partition_count == 1 ? result : &sums[partition * size]) + columns.get_first_column(panel_index);
      for (Index index = first; index < patches.size() * (partition + 1) / partition_count; ++index) {
        const PatchGrid::Patch patch = patches[index];
        const T* patch_input = padded.data() + p.get_window_offset(patch.image, patch.row, patch.column) +
                               columns.get_group(panel_index) * p.get_group_channels();
        const T* patch_gradient = grad_output + p.get_output_offset(patch.image, patch.row, patch.column) +
                                  columns.get_first_column(panel_index);
        if (p.is_depthwise()) {
          correlate_depthwise(p, patch, patch_input, patch_gradient, index == first, total);
        } else {
          correlate_patch(p, patch, patch_input, patch_gradient, columns.get_column_count(panel_index), index == first,
                          total);
        }
        if (grad_bias == nullptr) continue;
        get_microkernels<T>().sum_rows({patch_gradient, p.outputs}, patch.rows * patch.columns,
                                       columns.get_column_count(panel_index),
                                       &bias_sums[index * p.outputs + columns.get_first_column(panel_index)]);
      }
    }
  });
  if (partition_count != 1) Reduce<T>::sum(sums.data(), {1, partition_count, size}, result);
  if (grad_bias != nullptr) Reduce<T>::sum(bias_sums.data(), {1, patches.size(), p.outputs}, grad_bias);
}

template struct ConvKernels<float>;
template struct ConvKernels<double>;

}  // namespace luge::kernels

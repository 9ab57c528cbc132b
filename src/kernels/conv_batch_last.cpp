#include "kernels/conv_batch_last.hpp"

#include <algorithm>

#include <luge/core/memory.hpp>
#include <luge/core/threads.hpp>

#include "kernels/gemm.hpp"
#include "kernels/gemm_microkernel.hpp"
#include "kernels/padded.hpp"
#include "kernels/reduce.hpp"

namespace luge::kernels {
namespace {

// The images with their batch axis zero-padded to a multiple of the vector width.
template <class T>
class VectorPaddedImages {
 public:
  VectorPaddedImages(const T* images, Index rows, Index batch)
      : length(round_up(batch, get_microkernels<T>().lanes)),
        copy_(length == batch ? 0 : rows * length),
        data_(images) {
    if (length == batch) return;
    data_ = copy_.data();
    parallel_for(rows, grain_for(length), [&](Index begin, Index end) {
      get_microkernels<T>().pack(images + begin * batch, batch, &copy_[begin * length], length, end - begin, batch);
    });
  }

  const T* data() const { return data_; }

  const Index length;

 private:
  Scratch<T> copy_;
  const T* data_;
};

// The taps of a window that are inside the image, along one axis.
struct TapRange {
  TapRange(const WindowAxis& axis, Index output_index)
      : first(std::clamp<Index>(axis.padding - output_index, 0, axis.kernel)),
        count(std::max<Index>(0, std::min(axis.kernel, axis.in + axis.padding - output_index) - first)),
        pixel(count > 0 ? output_index - axis.padding + first : 0) {}

  Index first, count, pixel;
};

}  // namespace

template <class T>
void BatchLastConv<T>::forward(const Convolution& c, const T* input, const T* weight, const T* bias,
                               ArrayFunction<T> activation, T* output) {
  const VectorPaddedImages<T> images(input, c.y.in * c.x.in * c.channels, c.batch);
  const Index input_pixel_stride = c.channels * images.length, output_pixel_stride = c.outputs * c.batch,
              tap_stride = c.channels * c.outputs;
  const Scratch<T> broadcast_bias(bias != nullptr ? output_pixel_stride : 0);
  for (Index o = 0; bias != nullptr && o < c.outputs; ++o) std::fill_n(&broadcast_bias[o * c.batch], c.batch, bias[o]);
  const Index work = c.y.kernel * c.x.kernel * tap_stride * c.batch;
  parallel_for(c.y.out * c.x.out, grain_for(work / 64), [&](Index begin, Index end) {
    Panel<T> problem{.rows = c.outputs,
                     .columns = c.batch,
                     .a_row_stride = 1,
                     .a_k_stride = c.outputs,
                     .a_segment_stride = c.x.kernel * tap_stride,
                     .b_k_stride = images.length,
                     .b_segment_stride = c.x.in * input_pixel_stride,
                     .c_row_stride = c.batch,
                     .bias = broadcast_bias.data(),
                     .bias_row_stride = c.batch};
    const auto multiply = get_microkernels<T>().multiply;
    for (Index pixel = begin; pixel < end; ++pixel) {
      const TapRange y(c.y, pixel / c.x.out), x(c.x, pixel % c.x.out);
      problem.k = x.count * c.channels;
      problem.segment_count = y.count;
      problem.a = weight + (y.first * c.x.kernel + x.first) * tap_stride;
      problem.b = images.data() + (y.pixel * c.x.in + x.pixel) * input_pixel_stride;
      problem.c = output + pixel * output_pixel_stride;
      multiply(problem);
      activate(activation, problem.c, output_pixel_stride, 1, output_pixel_stride);
    }
  });
}

template <class T>
void BatchLastConv<T>::compute_weight_gradient(const Convolution& c, const T* input, const T* grad_output, T* result,
                                               T* grad_bias) {
  const GemmMicrokernels<T>& microkernels = get_microkernels<T>();
  const Index pixel_count = c.y.out * c.x.out, taps_per_row = c.x.kernel * c.channels,
              tap_count = c.y.kernel * taps_per_row;
  const VectorPaddedImages<T> images(input, c.y.in * c.x.in * c.channels, c.batch),
      gradients(grad_output, pixel_count * c.outputs, c.batch);
  const Index length = images.length, input_pixel_stride = c.channels * length,
              output_pixel_stride = c.outputs * length;
  const PaddedImages<T> padded(images.data(), 1, c.y, c.x, input_pixel_stride);
  PooledVector<Index> tap_offsets(tap_count), output_offsets(c.outputs);
  for (Index i = 0; i < tap_count; ++i)
    tap_offsets[i] = i / taps_per_row * c.x.get_padded_size() * input_pixel_stride + i % taps_per_row * length;
  for (Index o = 0; o < c.outputs; ++o) output_offsets[o] = o * length;

  // Each task processes one partition of the pixels for one group of taps.
  constexpr Index group_size = 24;
  const Index group_count = ceil_div(tap_count, group_size);
  const Index partition_count = count_partial_sums(pixel_count * length / microkernels.lanes,
                                                   2 * std::clamp<Index>(pixel_count * length / 16384, 1, 32));
  const Index max_run_length = ceil_div(2048, length), size = tap_count * c.outputs;
  const Scratch<T> sums(partition_count * size), bias_sums(partition_count * c.outputs);
  parallel_for(
      partition_count * group_count, grain_for(pixel_count * output_pixel_stride * group_size / partition_count / 32),
      [&](Index begin, Index end) {
        for (Index task = begin; task < end; ++task) {
          const Index partition = task / group_count, tap = task % group_count * group_size,
                      count = std::min(group_size, tap_count - tap);
          const Index first = pixel_count * partition / partition_count,
                      last = pixel_count * (partition + 1) / partition_count;
          PooledVector<Index> run_lengths, input_starts, gradient_starts;
          for (Index pixel = first; pixel < last; pixel += run_lengths.back()) {
            run_lengths.push_back(std::min({max_run_length, c.x.out - pixel % c.x.out, last - pixel}));
            input_starts.push_back(pixel / c.x.out * c.x.get_padded_size() + pixel % c.x.out);
            gradient_starts.push_back(pixel);
          }
          microkernels.compute_dot_products(
              {padded.data(), &tap_offsets[tap], count, input_pixel_stride, input_starts.data(), c.outputs},
              {gradients.data(), output_offsets.data(), c.outputs, output_pixel_stride, gradient_starts.data(), 1},
              run_lengths, length, &sums[partition * size + tap * c.outputs]);
          if (grad_bias == nullptr || tap + count < tap_count) continue;
          const Scratch<T> pixel_sums(output_pixel_stride);
          Reduce<T>::sum(gradients.data() + first * output_pixel_stride, {1, last - first, output_pixel_stride},
                         pixel_sums.data());
          Reduce<T>::sum(pixel_sums.data(), {c.outputs, length, 1}, &bias_sums[partition * c.outputs]);
        }
      });
  Reduce<T>::sum(sums.data(), {1, partition_count, size}, result);
  if (grad_bias != nullptr) Reduce<T>::sum(bias_sums.data(), {1, partition_count, c.outputs}, grad_bias);
}

template struct BatchLastConv<float>;
template struct BatchLastConv<double>;

}  // namespace luge::kernels

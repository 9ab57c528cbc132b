#include "ops/pooling_windows.hpp"

#include <ranges>

#include <luge/core/threads.hpp>
#include <luge/ops/index.hpp>

#include "autograd/tensor_internal.hpp"
#include "kernels/gemm.hpp"
#include "ops/checks.hpp"
#include "ops/conv_shapes.hpp"

namespace luge {
namespace {

using Extents = PooledVector<kernels::Extent>;

Extents make_sliding_extents(Index size, Index kernel, Index stride, Index padding) {
  Extents extents;
  extents.reserve(size / stride + 1);
  for (Index start = -padding; start + kernel <= size + padding; start += stride) {
    extents.push_back({std::max<Index>(start, 0), std::min(start + kernel, size), kernel});
  }
  return extents;
}

Extents make_adaptive_extents(Index size, Index count) {
  Extents extents;
  for (Index i = 0; i < count; ++i) {
    const Index begin = i * size / count, end = ceil_div((i + 1) * size, count);
    extents.push_back({begin, end, end - begin});
  }
  return extents;
}

bool is_exact_partition(const Extents& extents, Index size) {
  Index covered = 0;
  return std::ranges::all_of(
             extents,
             [&](const kernels::Extent& extent) { return extent.begin == std::exchange(covered, extent.end); }) &&
         covered == size;
}

Index get_largest_size(const Extents& extents) {
  return std::ranges::max(extents | std::views::transform(&kernels::Extent::divisor));
}

}  // namespace

PoolingWindows::PoolingWindows(const char* op, const Tensor& x, const PoolOptions& options)
    : op_(op), shape_(x.shape()), layout_(x) {
  require_image_batch(op, x);
  const Size2 kernel = options.kernel, stride = options.stride.value_or(kernel), padding = options.padding;
  require_at_least(op, "kernel", kernel, 1);
  require_at_least(op, "stride", stride, 1);
  require_at_least(op, "padding", padding, 0);
  require(2 * padding.height <= kernel.height && 2 * padding.width <= kernel.width,
          "{}: padding {} is more than half of kernel {}", op, padding, kernel);
  rows_ = make_sliding_extents(shape_[2], kernel.height, stride.height, padding.height);
  columns_ = make_sliding_extents(shape_[3], kernel.width, stride.width, padding.width);
  require(!rows_.empty() && !columns_.empty(), "{}: kernel {} is too large for an input of shape {} with padding {}",
          op, kernel, shape_, padding);
}

PoolingWindows::PoolingWindows(const char* op, const Tensor& x, Size2 output_size)
    : op_(op), shape_(x.shape()), layout_(x) {
  require_image_batch(op, x);
  require_at_least(op, "size", output_size, 1);
  rows_ = make_adaptive_extents(shape_[2], output_size.height);
  columns_ = make_adaptive_extents(shape_[3], output_size.width);
}

void PoolingWindows::for_each_chunk(bool allow_overlap, const auto& body) const {
  const Index image_count = shape_[0] / layout_.samples_per_row(), rows = std::ssize(rows_);
  const Index size = shape_.product(2, 4) * layout_.width(), output_row_size = std::ssize(columns_) * layout_.width();
  const auto are_overlapping = [](const kernels::Extent& a, const kernels::Extent& b) { return a.end > b.begin; };
  const bool can_split =
      image_count < 8 && (allow_overlap || std::ranges::adjacent_find(rows_, are_overlapping) == rows_.end());
  const Index chunk_count = can_split ? std::min(rows, ceil_div(size, element_grain)) : 1;
  const bool is_partition = is_exact_partition(rows_, shape_[2]) && is_exact_partition(columns_, shape_[3]);
  parallel_for(image_count * chunk_count, grain_for(size / chunk_count / 2), [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      const Index image = task / chunk_count, first = rows * (task % chunk_count) / chunk_count,
                  last = rows * (task % chunk_count + 1) / chunk_count;
      body(kernels::Pooling{.top = first == 0 ? 0 : rows_[first].begin,
                            .bottom = last == rows ? shape_[2] : rows_[last].begin,
                            .width = shape_[3],
                            .channels = layout_.width(),
                            .rows = std::span(rows_).subspan(first, last - first),
                            .columns = columns_,
                            .is_partition = is_partition},
           image * size, (image * rows + first) * output_row_size);
    }
  });
}

PoolingWindows::MaxPoolResult PoolingWindows::max_pool_forward(const Tensor& x, const Tensor& signs) const {
  // Indices are stored as floats, which are exact up to 2^24.
  require(shape_.product(2, 4) <= Index{1} << 24, "{}: expected at most 2^24 pixels per image, got {}", op_, shape_);
  const Tensor source = internal::ensure_layout(x, layout_.order());
  MaxPoolResult result{Tensor::empty(get_output_shape(), x.dtype(), layout_.order()),
                       Tensor::empty(get_output_shape(), x.dtype(), layout_.order())};
  dispatch_floating(x.dtype(), op_, [&]<class T>(T) {
    for_each_chunk(true, [&, values = result.values.mutable_data<T>(), indices = result.indices.mutable_data<T>()](
                             const auto& pooling, Index input_offset, Index output_offset) {
      kernels::get_pool_kernels<T>().max_pool_forward(pooling, source.data<T>() + input_offset,
                                                      get_data_or_null<T>(signs), values + output_offset,
                                                      indices + output_offset);
    });
  });
  return result;
}

template <class T>
Tensor PoolingWindows::max_pool_backward(const Tensor& grad_output, const Tensor& indices,
                                         const kernels::NormGradCoefficients<T>* norm_backward, const Tensor& x) const {
  const Tensor source = internal::ensure_layout(grad_output, layout_.order());
  Tensor result =
      norm_backward != nullptr ? internal::reuse_or_allocate(x) : Tensor::empty(shape_, dtype_of<T>, layout_.order());
  for_each_chunk(false,
                 [&, out = result.mutable_data<T>()](const auto& pooling, Index input_offset, Index output_offset) {
                   kernels::get_pool_kernels<T>().max_pool_backward(
                       pooling, source.data<T>() + output_offset, indices.data<T>() + output_offset, norm_backward,
                       norm_backward != nullptr ? x.data<T>() + input_offset : nullptr, out + input_offset);
                 });
  return result;
}

template Tensor PoolingWindows::max_pool_backward(const Tensor&, const Tensor&,
                                                  const kernels::NormGradCoefficients<float>*, const Tensor&) const;
template Tensor PoolingWindows::max_pool_backward(const Tensor&, const Tensor&,
                                                  const kernels::NormGradCoefficients<double>*, const Tensor&) const;

bool PoolingWindows::needs_float64(const Tensor& x) const {
  return x.dtype() == f32 && get_largest_size(rows_) * get_largest_size(columns_) > kernels::max_sequential_terms;
}

Tensor PoolingWindows::avg_pool_forward(const Tensor& x) const {
  if (needs_float64(x)) return internal::convert_dtype(avg_pool_forward(internal::convert_dtype(x, f64)), f32);
  const Tensor source = internal::ensure_layout(x, layout_.order());
  Tensor result = Tensor::empty(get_output_shape(), x.dtype(), layout_.order());
  dispatch_floating(x.dtype(), op_, [&]<class T>(T) {
    for_each_chunk(true, [&, out = result.mutable_data<T>()](const auto& pooling, Index input_offset,
                                                             Index output_offset) {
      kernels::get_pool_kernels<T>().avg_pool_forward(pooling, source.data<T>() + input_offset, out + output_offset);
    });
  });
  return result;
}

Tensor PoolingWindows::avg_pool_backward(const Tensor& grad_output) const {
  if (needs_float64(grad_output))
    return internal::convert_dtype(avg_pool_backward(internal::convert_dtype(grad_output, f64)), f32);
  const Tensor source = internal::ensure_layout(grad_output, layout_.order());
  Tensor result = Tensor::empty(shape_, grad_output.dtype(), layout_.order());
  dispatch_floating(grad_output.dtype(), op_, [&]<class T>(T) {
    for_each_chunk(false, [&, out = result.mutable_data<T>()](const auto& pooling, Index input_offset,
                                                              Index output_offset) {
      kernels::get_pool_kernels<T>().avg_pool_backward(pooling, source.data<T>() + output_offset, out + input_offset);
    });
  });
  return result;
}

Tensor gather_pixels(const Tensor& x, const Tensor& indices) {
  return reshape(gather(flatten(x, 2), 2, flatten(cast(indices, i64), 2)), indices.shape());
}

}  // namespace luge

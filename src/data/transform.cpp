#include <algorithm>
#include <cmath>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>
#include <luge/core/threads.hpp>
#include <luge/data/loader.hpp>
#include <luge/data/transform.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::data {
namespace {

// Calls `function(image, from, to, height, width)` on each channel of each image.
Tensor map_planes(const char* op_name, const Tensor& images, const auto& function) {
  require(images.rank() == 4, "{}: expected images [n, channels, height, width], got {}", op_name, images.shape());
  const Tensor source = internal::ensure_layout(images);
  Tensor result = Tensor::empty(images.shape(), images.dtype());
  const Index channels = images.size(1);
  const Index height = images.size(2);
  const Index width = images.size(3);
  dispatch_any(images.dtype(), [&]<class T>(T) {
    const T* from = source.data<T>();
    T* to = result.mutable_data<T>();
    const Index plane_size = height * width;
    parallel_for(images.size(0) * channels, grain_for(plane_size), [&](Index begin, Index end) {
      for (Index plane = begin; plane < end; ++plane)
        function(plane / channels, from + plane * plane_size, to + plane * plane_size, height, width);
    });
  });
  return result;
}

internal::AxisExtents get_channel_extents(const char* op_name, const Tensor& inputs) {
  require(inputs.rank() >= 2, "{}: expected inputs [n, channels, *], got {}", op_name, inputs.shape());
  return internal::get_axis_extents(inputs, 1);
}

void apply_transform(const Transform& transform, Batch& batch, RandomStream random) {
  const Shape input_shape = batch.input.shape();
  batch.input = transform.apply(batch.input, random);
  if (!transform.is_geometric || input_shape.rank() != 4) return;
  const auto is_per_pixel = [&](const Tensor& x) {
    return (x.rank() == 3 || x.rank() == 4) && x.size(0) == input_shape[0] && x.size(-2) == input_shape[2] &&
           x.size(-1) == input_shape[3];
  };
  const auto move_pixels = [&](Tensor& x) {
    if (!is_per_pixel(x)) return;
    x = x.rank() == 4 ? transform.apply(x, random) : squeeze(transform.apply(unsqueeze(x, 1), random), 1);
  };
  require(batch.target.rank() < 3 || is_per_pixel(batch.target),
          "Transformed: a geometric transform cannot move targets {} with images {}. Override "
          "Dataset::training_batch, or set the transform's is_geometric to false if the targets do not depend on "
          "positions in the image",
          batch.target.shape(), input_shape);
  move_pixels(batch.target);
  move_pixels(batch.weight);
  for (Tensor& extra : batch.extras) move_pixels(extra);
}

}  // namespace

Transform random_flip(double probability) {
  CheckSettings("random_flip").fraction("probability", probability);
  const auto flip = [=](const Tensor& images, RandomStream random) {
    return map_planes("random_flip", images, [=](Index image, const auto* from, auto* to, Index height, Index width) {
      if (random.uniform<double>(image) >= probability) {
        std::copy_n(from, height * width, to);
        return;
      }
      for (Index row = 0; row < height * width; row += width)
        std::reverse_copy(from + row, from + row + width, to + row);
    });
  };
  return {.apply = flip, .training_only = true, .is_geometric = true};
}

Transform random_crop(Index padding) {
  CheckSettings("random_crop").non_negative("padding", static_cast<double>(padding));
  const auto crop = [=](const Tensor& images, RandomStream random) {
    require(images.rank() != 4 || padding < std::min(images.size(2), images.size(3)),
            "random_crop: a padding of {} must be less than the height and width of images {}", padding,
            images.shape());
    return map_planes("random_crop", images, [=](Index image, const auto* from, auto* to, Index height, Index width) {
      const Index y_offset = random.below(2 * image, 2 * padding + 1) - padding;
      const Index x_offset = random.below(2 * image + 1, 2 * padding + 1) - padding;
      // One shifted copy of the whole plane, then zeros over what wrapped around the edges.
      const Index plane_size = height * width;
      const Index shift = y_offset * width + x_offset;
      const Index first = std::max<Index>(0, -shift);
      const Index last = std::min(plane_size, plane_size - shift);
      std::fill(to, to + first, 0);
      std::copy(from + first + shift, from + last + shift, to + first);
      std::fill(to + last, to + plane_size, 0);
      const Index first_wrapped_column = x_offset > 0 ? width - x_offset : 0;
      for (Index column = first_wrapped_column; column < first_wrapped_column + std::abs(x_offset); ++column) {
        for (Index index = column; index < plane_size; index += width) to[index] = 0;
      }
    });
  };
  return {.apply = crop, .training_only = true, .is_geometric = true};
}

ChannelStatistics channel_statistics(const Dataset& dataset) {
  // Values are shifted by each channel's first value, to avoid cancellation in the variance when the mean is large.
  struct ChannelSums {
    double origin, values = 0, squares = 0, count = 0;
  };
  std::vector<ChannelSums> channels;
  for (const Batch& batch : Loader(dataset, {.batch_size = 64})) {
    const Tensor inputs = internal::convert_dtype(batch.input, f64);
    const internal::AxisExtents extents = get_channel_extents("channel_statistics", inputs);
    const Index channel_count = extents.length;
    const Index inner = extents.inner;
    require(inputs.numel() > 0 && (channels.empty() || channel_count == std::ssize(channels)),
            "channel_statistics: inputs {} are empty, or differ in their channel count from earlier batches",
            inputs.shape());
    for (Index plane = 0; plane < extents.outer * channel_count; ++plane) {
      const double* values = inputs.data<double>() + plane * inner;
      if (plane == std::ssize(channels) && plane < channel_count) channels.push_back({.origin = values[0]});
      ChannelSums& sums = channels[plane % channel_count];
      double total = 0;
      double squares = 0;
#pragma omp simd reduction(+ : total, squares)
      for (Index i = 0; i < inner; ++i) {
        total += values[i] - sums.origin;
        squares += (values[i] - sums.origin) * (values[i] - sums.origin);
      }
      sums = {sums.origin, sums.values + total, sums.squares + squares, sums.count + static_cast<double>(inner)};
    }
  }
  ChannelStatistics result;
  for (const ChannelSums& sums : channels) {
    const double offset = sums.values / sums.count;
    const double variance = sums.squares / sums.count - offset * offset;
    require(std::isfinite(variance), "channel_statistics: channel {} has values that are not finite",
            result.mean.size());
    result.mean.push_back(sums.origin + offset);
    result.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
  }
  return result;
}

Transform normalize(const ChannelStatistics& statistics) {
  const Index count = std::ssize(statistics.mean);
  require(count > 0 && count == std::ssize(statistics.deviation), "normalize: got {} means and {} deviations", count,
          statistics.deviation.size());
  for (const double mean : statistics.mean)
    require(std::isfinite(mean), "normalize: mean must be finite, got {}", mean);
  for (const double deviation : statistics.deviation) CheckSettings("normalize").positive("deviation", deviation);
  return {[=](const Tensor& inputs, RandomStream) {
    const internal::AxisExtents extents = get_channel_extents("normalize", inputs);
    require(count == 1 || count == extents.length, "normalize: got {} means for inputs {}", count, inputs.shape());
    Tensor result = Tensor::empty(inputs.shape(), inputs.dtype(), inputs.order());
    dispatch_floating(inputs.dtype(), "normalize", [&]<class T>(T) {
      const T* from = inputs.data<T>();
      T* to = result.mutable_data<T>();
      const Index inner = extents.inner;
      parallel_for(extents.outer * extents.length, grain_for(inner), [&](Index begin, Index end) {
        vectorized([=, means = statistics.mean.data(), deviations = statistics.deviation.data()] {
          for (Index plane = begin; plane < end; ++plane) {
            const auto mean = static_cast<T>(means[plane % count]);
            const auto scale = static_cast<T>(1 / deviations[plane % count]);
#pragma omp simd
            for (Index i = plane * inner; i < (plane + 1) * inner; ++i) to[i] = (from[i] - mean) * scale;
          }
        });
      });
    });
    return result;
  }};
}

Transformed::Transformed(Source source, std::vector<Transform> transforms)
    : source_(std::move(source)), transforms_(std::move(transforms)) {
  for (const Transform& transform : transforms_)
    require(transform.apply != nullptr, "Transformed: a transform has no function");
}

Batch Transformed::batch(std::span<const Index> rows) const {
  Batch samples = source_->batch(rows);
  for (const Transform& transform : transforms_) {
    if (!transform.training_only) apply_transform(transform, samples, {});
  }
  return samples;
}

Batch Transformed::training_batch(std::span<const Index> rows, RandomStream random) const {
  Batch samples = source_->training_batch(rows, random.fork(0));
  std::uint64_t fork_count = 0;
  for (const Transform& transform : transforms_) apply_transform(transform, samples, random.fork(++fork_count));
  return samples;
}

}  // namespace luge::data

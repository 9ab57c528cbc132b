#include <algorithm>
#include <cmath>
#include <limits>

#include <luge/core/settings.hpp>
#include <luge/core/simd.hpp>

#include "autograd/tensor_internal.hpp"
#include "io/image/decode.hpp"
#include "io/input.hpp"

namespace luge::io {
namespace {

// Bilinear resampling along one axis. The triangle filter widens when downscaling, for antialiasing.
class Resampler {
 public:
  Resampler(Index input_size, Index output_size, bool reversed) {
    const double scale = static_cast<double>(input_size) / static_cast<double>(output_size);
    const double radius = std::max(scale, 1.0);
    for (Index output_index = 0; output_index < output_size; ++output_index) {
      const double center =
          (static_cast<double>(reversed ? output_size - 1 - output_index : output_index) + 0.5) * scale - 0.5;
      const Index first = std::max<Index>(0, static_cast<Index>(std::floor(center - radius)) + 1);
      const Index end = std::min(input_size, static_cast<Index>(std::ceil(center + radius)));
      const auto compute_weight = [&](Index source) {
        return 1 - std::abs(static_cast<double>(source) - center) / radius;
      };
      double total = 0;
      for (Index source = first; source < end; ++source) total += compute_weight(source);
      spans_.push_back({first, end - first, std::ssize(weights_)});
      for (Index source = first; source < end; ++source)
        weights_.push_back(static_cast<float>(compute_weight(source) / total));
    }
  }

  Index size() const { return std::ssize(spans_); }

  // Calls `add(source, weight)` for each source index that contributes to `output_index`.
  void for_each_source(Index output_index, const auto& add) const {
    const auto [first, count, weight_offset] = spans_[output_index];
    for (Index i = 0; i < count; ++i) add(first + i, weights_[weight_offset + i]);
  }

 private:
  struct Span {
    Index first, count, weight_offset;
  };
  std::vector<Span> spans_;
  std::vector<float> weights_;
};

// Computes one output row at the source's width and channel count, composited over `background`.
template <class Sample>
void blend_rows(const Tensor& samples, const Resampler& rows, Index output_index, float background, float* result) {
  constexpr float max_sample = std::numeric_limits<Sample>::max();
  const Index channels = samples.size(2);
  const Index count = samples.size(1) * channels;
  std::fill_n(result, count, 0.0F);
  rows.for_each_source(output_index, [&](Index source, float weight) {
    const Sample* row = reinterpret_cast<const Sample*>(internal::get_bytes(samples)) + source * count;
    if (channels % 2 == 1) {
      return vectorized([=] {
#pragma omp simd
        for (Index i = 0; i < count; ++i) result[i] += weight * static_cast<float>(row[i]);
      });
    }
    for (Index pixel = 0; pixel < count; pixel += channels) {
      const float alpha = static_cast<float>(row[pixel + channels - 1]) / max_sample;
      for (Index i = pixel; i < pixel + channels - 1; ++i)
        result[i] += weight * (alpha * static_cast<float>(row[i]) + (1 - alpha) * background * max_sample);
    }
  });
}

template <class Sample>
Tensor resample(const DecodedImage& image, const ImageOptions& options) {
  const Tensor& samples = image.samples;
  const int orientation = image.orientation;
  const bool transposed = orientation >= 5;
  const Resampler rows(samples.size(0), (transposed ? options.width : options.height).value_or(samples.size(0)),
                       orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7);
  const Resampler columns(samples.size(1), (transposed ? options.height : options.width).value_or(samples.size(1)),
                          orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8);
  Tensor result = Tensor::empty({options.channels, rows.size(), columns.size()});
  float* planes = result.mutable_data<float>();
  const Index plane_size = rows.size() * columns.size();
  const Index stride = samples.size(2);
  const Index color_stride = stride >= 3 ? 1 : 0;
  const auto normalize = [](float value) { return std::min(value / std::numeric_limits<Sample>::max(), 1.0F); };

  const Scratch<float> row(samples.size(1) * stride);
  for (Index y = 0; y < rows.size(); ++y) {
    blend_rows<Sample>(samples, rows, y, static_cast<float>(options.background), row.data());
    for (Index x = 0; x < columns.size(); ++x) {
      float red = 0;
      float green = 0;
      float blue = 0;
      columns.for_each_source(x, [&](Index source, float weight) {
        const float* pixel = &row[source * stride];
        red += weight * pixel[0];
        green += weight * pixel[color_stride];
        blue += weight * pixel[2 * color_stride];
      });
      float* pixel = planes + y * columns.size() + x;
      if (options.channels == 1) {
        pixel[0] = normalize(green + 0.299F * (red - green) + 0.114F * (blue - green));  // ITU-R BT.601
      } else {
        pixel[0] = normalize(red);
        pixel[plane_size] = normalize(green);
        pixel[2 * plane_size] = normalize(blue);
      }
    }
  }
  return transposed ? internal::ensure_layout(internal::permute_view(result, {0, 2, 1})) : result;
}

}  // namespace

void check_image_options(const ImageOptions& options) {
  constexpr Index max_side = 1 << 14;
  for (const Index side : {options.height.value_or(1), options.width.value_or(1)})
    require(side >= 1 && side <= max_side, "an image's height and width must be in [1, {}], got {}", max_side, side);
  require(options.channels == 1 || options.channels == 3, "an image's channels must be 1 or 3, got {}",
          options.channels);
  CheckSettings("image").fraction("background", options.background);
}

Tensor read_image(const Path& path, const ImageOptions& options) {
  check_image_options(options);
  return add_path_context(path, [&] {
    const DecodedImage image = decode_image(read_file(path), options);
    return image.samples.size(3) == 1 ? resample<std::uint8_t>(image, options)
                                      : resample<std::uint16_t>(image, options);
  });
}

}  // namespace luge::io

#pragma once

#include <luge/ops/conv.hpp>

#include "kernels/pool.hpp"
#include "ops/channel_layout.hpp"

namespace luge {

/// The pooling windows over a batch of images, and the kernels that run on them. No method records on the tape.
class PoolingWindows {
 public:
  PoolingWindows(const char* op, const Tensor& x, const PoolOptions& options);
  /// Adaptive pooling to `output_size`.
  PoolingWindows(const char* op, const Tensor& x, Size2 output_size);

  struct MaxPoolResult {
    Tensor values, indices;
  };
  /// See `kernels::PoolKernels`.
  MaxPoolResult max_pool_forward(const Tensor& x, const Tensor& signs = {}) const;
  template <class T>
  Tensor max_pool_backward(const Tensor& grad_output, const Tensor& indices,
                           const kernels::NormGradCoefficients<T>* norm_backward = nullptr, const Tensor& x = {}) const;
  Tensor avg_pool_forward(const Tensor& x) const;
  Tensor avg_pool_backward(const Tensor& grad_output) const;

 private:
  /// Calls `body(pooling, input_offset, output_offset)` for each chunk of rows of each image. The offsets are those of
  /// the image and of the chunk's first output pixel. `allow_overlap` is for a `body` that only reads input pixels.
  void for_each_chunk(bool allow_overlap, const auto& body) const;
  /// Whether a window has too many pixels to sum in the dtype of `x`.
  bool needs_float64(const Tensor& x) const;
  Shape get_output_shape() const { return {shape_[0], shape_[1], rows_.size(), columns_.size()}; }

  const char* op_;
  Shape shape_;
  ChannelLayout layout_;
  PooledVector<kernels::Extent> rows_, columns_;
};

/// The values of `x` at the `indices` from `max_pool_forward`. Differentiable in `x`.
Tensor gather_pixels(const Tensor& x, const Tensor& indices);

}  // namespace luge

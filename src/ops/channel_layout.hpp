#pragma once

#include <algorithm>

#include <luge/ops/reduce.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge {

/// Views a batch `[n, channels, *]` as the matrix that the pooling and normalization kernels read, with one row per
/// pixel. The columns are the channels of one sample, or of all samples if that fills the SIMD lanes better.
class ChannelLayout {
 public:
  explicit ChannelLayout(const Tensor& x) {
    const int rank = x.rank();
    if (rank < 2) return;  // the caller rejects this rank
    order_ = internal::make_innermost_order(1, rank);
    row_shape_ = {1, x.shape()[1]};
    if (rank == 2 || x.numel() == 0) return;
    AxisOrder samples_outer;
    std::rotate(samples_outer.axes.begin(), samples_outer.axes.begin() + 2, samples_outer.axes.begin() + rank);
    AxisOrder samples_inner = samples_outer;
    std::swap(samples_inner.axes[rank - 2], samples_inner.axes[rank - 1]);
    const bool has_few_channels = x.is_contiguous() && row_shape_[1] < 8 && x.shape().product(2, rank) >= 16;
    if (x.order() != samples_outer && x.order() != samples_inner && !has_few_channels) return;
    order_ = has_few_channels ? samples_outer : x.order();
    row_shape_[0] = x.shape()[0];
    if (order_ == samples_inner) std::swap(row_order_.axes[0], row_order_.axes[1]);
  }

  AxisOrder order() const { return order_; }
  Index samples_per_row() const { return row_shape_[0]; }
  Index width() const { return row_shape_[0] * row_shape_[1]; }

  /// Expands per-channel `values` to a row of `width()` columns.
  Tensor broadcast_channels(const Tensor& values) const {
    return samples_per_row() == 1 ? values
                                  : internal::make_view(internal::make_copy(values, row_shape_, row_order_), {width()});
  }

  /// Sums the columns of `row` that belong to each channel.
  Tensor reduce_channels(const Tensor& row) const {
    return samples_per_row() == 1 ? row : sum(internal::make_view(row, row_shape_, row_order_), 0);
  }

 private:
  AxisOrder order_, row_order_;
  Shape row_shape_;
};

}  // namespace luge

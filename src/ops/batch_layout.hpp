// A tensor as a batch of matrices: the last two axes form a matrix, and the leading axes index the batch.
#pragma once

#include <luge/autograd/tensor.hpp>

#include "kernels/copy.hpp"

namespace luge {

inline Shape get_batch_shape(const Tensor& x) { return Shape(std::span(x.shape().begin(), x.rank() - 2)); }

/// The element offset of each matrix, with the leading axes of `x` broadcast to `batch`.
inline kernels::StridedLayout get_matrix_offsets(const Tensor& x, const Shape& batch) {
  const Shape strides = strides_of(x.shape(), x.order());
  kernels::StridedLayout layout;
  for (int axis = 0; axis < batch.rank(); ++axis) {
    const int input_axis = axis - (batch.rank() + 2 - x.rank());
    layout.push_back(batch[axis], input_axis < 0 || x.shape()[input_axis] == 1 ? 0 : strides[input_axis]);
  }
  return layout;
}

}  // namespace luge

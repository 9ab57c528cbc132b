// Ops that take int64 indices. An index out of range [0, size) is an error.
#pragma once

#include <luge/autograd/tensor.hpp>

namespace luge {

/// Along axis 1 of a matrix: `result[i][j] = x[i][index[i][j]]`. On the other axes `index` is no larger than `x`.
Tensor gather(const Tensor& x, Index axis, const Tensor& index);

/// Selects slices: along axis 0, `result[i] = x[index[i]]`. The axes of `index` replace `axis`.
Tensor index_select(const Tensor& x, Index axis, const Tensor& index);

/// Adds a last axis of size `classes`, which is 1 at each label and 0 elsewhere.
Tensor one_hot(const Tensor& labels, Index classes, DType dtype = f32);

}  // namespace luge

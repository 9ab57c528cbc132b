#pragma once

#include "autograd/tensor_internal.hpp"

namespace luge {

/// Concatenates tensors along their first axis as they arrive. It copies them, since a data set may reuse its buffers,
/// and unlike `cat` does not need them all in memory beside the result.
class RowBuffer {
 public:
  /// `name` is a plural noun for errors. `expected_row_count` is a hint for the final number of rows.
  void append(const char* name, const Tensor& part, Index expected_row_count = 0) {
    require(part.rank() > 0, "the {} need a first axis that counts the samples, got a scalar", name);
    require(!storage_.defined() ||
                (part.shape().erased(0) == storage_.shape().erased(0) && part.dtype() == storage_.dtype()),
            "cannot concatenate the {} of all batches, which are {} {} in one and {} {} in another. Pad all batches "
            "to one shape, or score them with a built-in metric or a metrics::Streaming",
            name, storage_.dtype(), storage_.shape().with(0, part.size(0)), part.dtype(), part.shape());
    const Index row_count = row_count_ + part.size(0);
    if (!storage_.defined() || row_count > storage_.size(0)) {
      const Tensor earlier = get_tensor();
      storage_ =
          Tensor::empty(part.shape().with(0, std::max({expected_row_count, row_count, 2 * row_count_})), part.dtype());
      if (earlier.defined()) internal::make_view(storage_, earlier.shape()).assign(earlier);
    }
    internal::make_view(storage_, part.shape(), {}, storage_.shape().with(0, row_count_).numel()).assign(detach(part));
    row_count_ = row_count;
  }

  /// Undefined if nothing was appended.
  Tensor get_tensor() const {
    return storage_.defined() ? internal::make_view(storage_, storage_.shape().with(0, row_count_)) : Tensor{};
  }

 private:
  Tensor storage_;
  Index row_count_ = 0;
};

}  // namespace luge

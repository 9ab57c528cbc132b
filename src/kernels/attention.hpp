// One attention head for one sample. Queries are processed in blocks, so memory use is linear in the sequence length.
#pragma once

#include <optional>

#include <luge/core/random.hpp>

#include "kernels/gemm_microkernel.hpp"

namespace luge::kernels {

template <class T>
struct AttentionHead {
  Index query_count, key_count, head_size, value_size;
  T scale;
  std::optional<Index> diagonal;  ///< If set, query i attends only to keys 0 to i + diagonal.
  Rows<const T> query, key, value;
  Rows<const T> mask;  ///< Added to the scores; may be null.
  double dropout;
  RandomStream stream;  ///< For the dropout mask, which `backward` regenerates.
  Index stream_offset;  ///< The index in `stream` of this head's first weight.

  void forward(Rows<T> output) const;
  void backward(Rows<const T> grad_output, Rows<T> grad_query, Rows<T> grad_key, Rows<T> grad_value) const;
};

}  // namespace luge::kernels

#pragma once

#include <algorithm>
#include <optional>

#include <luge/autograd/record.hpp>

#include "autograd/tensor_internal.hpp"
#include "kernels/reduce.hpp"

namespace luge {

/// Returns `index` in row-major order. Throws unless each value is in [0, size) or equals `ignore_index`. `value_name`
/// names a value in the error message.
inline Tensor validate_indices(const char* op, const char* value_name, const Tensor& index, Index size,
                               std::optional<Index> ignore_index = {}) {
  require(index.dtype() == i64, "{}: expected each {} as an int64, got {}", op, value_name, index.dtype());
  if (is_tracing()) return index;
  Tensor ordered = internal::ensure_layout(index);
  if (kernels::Reduce<Index>::all_within(ordered.data<Index>(), ordered.numel(), 0, size - 1)) return ordered;
  for (const Index value : ordered.values<Index>()) {
    if ((value < 0 || value >= size) && value != ignore_index)
      fail("{}: {} {} is out of range [0, {})", op, value_name, value, size);
  }
  return ordered;
}

}  // namespace luge

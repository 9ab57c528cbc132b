#pragma once

#include <atomic>

#include "autograd/tensor_internal.hpp"

namespace luge {

/// Detects whether the elements of a tensor are read. A read of another probe's tensor counts too, so `was_read` may
/// have false positives, but no false negatives.
class ReadProbe {
 public:
  static constexpr std::uint32_t trace_id = ~0U;
  static inline std::atomic<std::uint64_t> read_count = 0;

  /// Tracks `x`, and the copies and views that are made from it.
  explicit ReadProbe(Tensor& x) { detail::TensorAccess::trace_id(x) = trace_id; }
  bool was_read() const { return read_count != initial_count_; }

 private:
  std::uint64_t initial_count_ = read_count;
};

}  // namespace luge

#pragma once

#include <algorithm>
#include <utility>

#include <luge/autograd/record.hpp>

#include "autograd/tensor_internal.hpp"
#include "core/thread_context.hpp"

namespace luge {

/// Measures the results of this thread's ops for the duration of a scope. Unlike the allocator's statistics, these
/// sizes depend on shapes only, and not on the thread count or on earlier calls.
class ResultSizeScope {
 public:
  ResultSizeScope() : outer_(std::exchange(innermost_, this)) {}
  ResultSizeScope(const ResultSizeScope&) = delete;
  ~ResultSizeScope() { innermost_ = outer_; }

  static void add_result(const Tensor& result) {
    // Which of the parallel tasks this thread runs is not deterministic.
    if (innermost_ == nullptr || innermost_->is_in_task_ != thread_modes.is_in_task) return;
    const Index byte_count = internal::get_byte_count(result);
    innermost_->largest_bytes = std::max(innermost_->largest_bytes, byte_count);
    if (is_recording()) innermost_->recorded_bytes += byte_count;
  }

  Index largest_bytes = 0;
  Index recorded_bytes = 0;  ///< The total size of the results that were computed while recording.

 private:
  static inline constinit thread_local ResultSizeScope* innermost_ = nullptr;
  ResultSizeScope* outer_;
  bool is_in_task_ = thread_modes.is_in_task;
};

}  // namespace luge

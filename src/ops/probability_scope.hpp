#pragma once

#include <utility>

#include <luge/autograd/record.hpp>

#include "autograd/tensor_internal.hpp"
#include "core/thread_context.hpp"

namespace luge {

/// Tracks the last result of a sigmoid or softmax on this thread. Losses and metrics cannot distinguish probabilities
/// from logits by their values, nor by the model's structure if its `forward` is user-defined.
class ProbabilityScope {
 public:
  ProbabilityScope() : outer_(std::exchange(innermost_, this)) {}
  ProbabilityScope(const ProbabilityScope&) = delete;
  ~ProbabilityScope() { innermost_ = outer_; }

  /// Returns `result`. `source` is a literal that names the layer: "Sigmoid" or "Softmax".
  static Tensor track_result(const char* source, Tensor result) {
    for (ProbabilityScope* scope = innermost_; scope != nullptr && !is_tracing(); scope = scope->outer_) {
      if (scope->is_in_task_ != thread_modes.is_in_task) break;  // which tasks this thread runs is not deterministic
      scope->source_ = source;
      scope->result_ = detach(result);
      scope->version_ = internal::get_version(result);
    }
    return result;
  }

  /// The `source` of the tracked result if `x` is that result or a view of it, and otherwise null.
  static const char* find_source(const Tensor& x) {
    using Access = detail::TensorAccess;
    const ProbabilityScope* scope = innermost_;
    const bool is_tracked = scope != nullptr && scope->source_ != nullptr &&
                            Access::storage(x).get() == Access::storage(scope->result_).get() &&
                            internal::get_version(x) == scope->version_;
    return is_tracked ? scope->source_ : nullptr;
  }

  /// For a loss that takes logits or, with `takes_log_probabilities`, log-probabilities.
  static void reject_probabilities(const char* op, const Tensor& x, bool takes_log_probabilities = false) {
    const char* source = find_source(x);
    if (source == nullptr) return;
    if (takes_log_probabilities)
      fail("{} takes log-probabilities, but the model ends in {}. End it in LogSoftmax", op, source);
    fail("{} takes logits, but the model ends in {}. Remove that layer, and apply it to the predictions", op, source);
  }

 private:
  static inline constinit thread_local ProbabilityScope* innermost_ = nullptr;
  ProbabilityScope* outer_;
  bool is_in_task_ = thread_modes.is_in_task;
  const char* source_ = nullptr;
  Tensor result_;
  std::uint64_t version_ = 0;
};

}  // namespace luge

// The internal interface between the Trainer's evaluation and the built-in metrics.
#pragma once

#include <utility>

#include <luge/nn/loss.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::metrics {

/// Within this scope, the built-in metrics interpret `target` as `loss` does. That also holds where a
/// user-defined metric passes it on to them.
class TargetScope {
 public:
  TargetScope(const Loss* loss, Tensor target)
      : loss_(loss), target_(std::move(target)), outer_(std::exchange(innermost_, this)) {}
  TargetScope(const TargetScope&) = delete;
  ~TargetScope() { innermost_ = outer_; }

  /// The scope's loss if `x` is its target or a view of that, and otherwise null.
  static const Loss* find_loss(const Tensor& x) {
    using Access = detail::TensorAccess;
    const bool is_target =
        innermost_ != nullptr && Access::storage(x).get() == Access::storage(innermost_->target_).get();
    return is_target ? innermost_->loss_ : nullptr;
  }

 private:
  static inline constinit thread_local TargetScope* innermost_ = nullptr;
  const Loss* loss_;
  Tensor target_;
  TargetScope* outer_;
};

/// Adds a batch to a confusion matrix, which is undefined at first. In place, since it may be far larger than a batch.
void add_to_confusion_matrix(Tensor& matrix, const Tensor& output, const Tensor& target, const Tensor& weight);

/// Rejects a score over no samples.
inline void require_weight(const char* op, double total_weight) {
  require(total_weight > 0, "{}: every sample has weight 0", op);
}

}  // namespace luge::metrics

#pragma once

#include <utility>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// Collects the losses on this thread that are normalized by the total weight of their labels, not by the sample count.
/// The Trainer needs each normalizer to combine the losses of several batches.
class LossNormalizerScope {
 public:
  LossNormalizerScope() : outer_(std::exchange(innermost_, this)) {}
  LossNormalizerScope(const LossNormalizerScope&) = delete;
  LossNormalizerScope& operator=(const LossNormalizerScope&) = delete;
  ~LossNormalizerScope() { innermost_ = outer_; }

  static void add_entry(const Tensor& mean, const Tensor& normalizer) {
    if (innermost_ != nullptr) innermost_->entries.push_back({mean, normalizer});
  }

  struct Entry {
    Tensor value, normalizer;
  };
  std::vector<Entry> entries;

 private:
  static inline constinit thread_local LossNormalizerScope* innermost_ = nullptr;
  LossNormalizerScope* outer_;
};

}  // namespace luge

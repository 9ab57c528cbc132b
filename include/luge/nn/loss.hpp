#pragma once

#include <string>

#include <luge/ops/loss.hpp>

namespace luge {

/// Compares a batch of outputs with its targets. `operator()` returns the mean loss.
class Loss {
 public:
  virtual ~Loss() = default;

  Tensor operator()(const Tensor& output, const Tensor& target) const {
    return compute(output, target, Reduction::mean);
  }
  virtual Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const = 0;

  /// The weight of a batch when batch means are combined: the divisor of its mean, up to a constant factor.
  virtual double batch_weight(const Tensor& target) const { return static_cast<double>(target.size(0)); }
  /// The contribution of each unreduced loss to the divisor of the mean. An undefined tensor means 1 each.
  virtual Tensor divisors(const Tensor& /*target*/) const { return {}; }
  /// Every option that changes the loss's value, as text. A resumed run compares it with the checkpoint's.
  virtual std::string settings() const { return {}; }
};

namespace loss {

struct MSE final : Loss {
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return mse_loss(output, target, {.reduction = reduction});
  }
};

struct L1 final : Loss {
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return l1_loss(output, target, {.reduction = reduction});
  }
};

struct Huber final : Loss {
  explicit Huber(double threshold = 1) : delta(threshold) {}
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return huber_loss(output, target, {.delta = delta, .reduction = reduction});
  }
  std::string settings() const override { return fmt::format("delta {}", delta); }

  double delta;
};

/// Takes log-probabilities as outputs and probabilities as targets.
struct KL final : Loss {
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return kl_div(output, target, {.reduction = reduction});
  }
};

/// Takes logits, so the model must not end in a sigmoid.
struct BinaryCrossEntropy final : Loss {
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return binary_cross_entropy_with_logits(output, target, {.reduction = reduction});
  }
};

/// Takes logits `[n, classes, *]` and int64 labels `[n, *]`, so the model must not end in a softmax.
class CrossEntropy : public Loss {
 public:
  explicit CrossEntropy(CrossEntropyOptions options = {});

  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override;
  double batch_weight(const Tensor& target) const override;
  Tensor divisors(const Tensor& target) const override;
  std::string settings() const override;

  const CrossEntropyOptions& options() const { return options_; }

 protected:
  CrossEntropyOptions make_op_options(Reduction reduction) const;

 private:
  CrossEntropyOptions options_;
};

/// Cross-entropy for a model that ends in `LogSoftmax`.
struct NLL final : CrossEntropy {
  using CrossEntropy::CrossEntropy;
  Tensor compute(const Tensor& output, const Tensor& target, Reduction reduction) const override {
    return nll_loss(output, target, make_op_options(reduction));
  }
};

}  // namespace loss
}  // namespace luge

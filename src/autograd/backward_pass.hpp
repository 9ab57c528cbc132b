#pragma once

#include <span>

#include <luge/autograd/record.hpp>
#include <luge/core/function_ref.hpp>

namespace luge::detail {

/// One reverse traversal of the autograd graph. It stores no state in the nodes, so several threads can differentiate
/// through the same variables concurrently.
class BackwardPass {
 public:
  /// Differentiates `root` with respect to `targets`, or to every variable if `targets` is empty.
  BackwardPass(const Tensor& root, std::span<const Tensor> targets);

  /// Schedules each variable directly after the last op that contributes to its gradient. In depth-first order, the `w`
  /// of `w * f(x)` would wait for all of `f`.
  void order_by_depth();

  /// Calls `on_gradient` for each target when its gradient is complete. With `release_graph`, frees each op's saved
  /// tensors after its backward call.
  void run(Tensor root_gradient, bool release_graph,
           FunctionRef<void(const Tensor& target, Tensor gradient)> on_gradient);

  void accumulate(int step, Tensor gradient);
  /// Moves out the gradient that `input` has accumulated so far, if it may be written in place; otherwise returns an
  /// undefined tensor. The op adds its own contribution, and gives the sum.
  static Tensor take_accumulated_gradient(Pullback& pullback, int input);

 private:
  struct Step {
    explicit Step(const Tensor& handle) : value(&handle) {}
    const Tensor* value;  ///< A handle to the node, which the graph keeps alive.
    int first_edge = 0;
    bool is_target = false;
    bool is_needed = false;
    Tensor gradient{};
  };

  int* find_slot(const Node* node);
  /// Returns the index of the step for the node of `value`, and whether it was added.
  std::pair<int, bool> find_or_add_step(const Tensor& value);
  void run_backward(const Step& step, OpNode& node);

  PooledVector<Step> steps_;
  PooledVector<int> edges_;       // for each input of each op, its step index, or a negative number if unneeded
  PooledVector<int> post_order_;  // sources before the ops that use them
  PooledVector<int> hash_table_;  // maps a node's address to its step index, by open addressing
};

/// total += addend, in place if either is uniquely owned. An undefined `total` counts as zero.
void accumulate(Tensor& total, Tensor addend);

}  // namespace luge::detail

#include "autograd/backward_pass.hpp"

#include <algorithm>
#include <tuple>

#include <luge/core/threads.hpp>

#include "autograd/elementwise.hpp"
#include "autograd/tensor_internal.hpp"
#include "core/scope_exit.hpp"

namespace luge {
namespace detail {
namespace {

constexpr int no_index = -1;

// Whether the gradient function that this thread is running is the last reader of its gradient and saved tensors.
constinit thread_local bool can_reuse_buffers = false;

using internal::get_node;

std::span<SavedTensor> get_inputs(Node* node) {
  return node->is_leaf ? std::span<SavedTensor>{} : static_cast<OpNode*>(node)->inputs;
}

void release_saved_tensors(OpNode& node) {
  for (SavedTensor& input : node.inputs) TensorAccess::storage(input.value) = {};
  TensorAccess::storage(node.output.value) = {};
  node.release_closure();
  node.is_released = true;
}

}  // namespace

void accumulate(Tensor& total, Tensor addend) {
  if (!total.defined()) {
    total = std::move(addend);
    return;
  }
  const auto is_reusable = [](const Tensor& x) { return internal::is_uniquely_owned(x) && !x.requires_grad(); };
  if (!is_reusable(total) && is_reusable(addend)) std::swap(total, addend);
  if (!is_reusable(total) || addend.requires_grad() || total.order() != addend.order()) {
    total = record({"add", Keep::nothing}, internal::map_floating("add", std::plus{}, total, addend), {total, addend},
                   [](Pullback& p) {
                     for (const int input : {0, 1}) p.give(input, p.grad());
                   });
    return;
  }
  dispatch_floating(total.dtype(), "add", [&]<class T>(T) {
    parallel_for(total.numel(), element_grain,
                 [sums = total.mutable_data<T>(), terms = addend.data<T>()](Index begin, Index end) {
                   vectorized([=] {
#pragma omp simd
                     for (Index i = begin; i < end; ++i) sums[i] += terms[i];
                   });
                 });
  });
}

BackwardPass::BackwardPass(const Tensor& root, std::span<const Tensor> targets) : hash_table_(128, no_index) {
  struct StackFrame {
    int step;
    std::size_t next_input = 0;
  };
  PooledVector<StackFrame> stack;
  for (auto* indices : {&edges_, &post_order_}) indices->reserve(64);
  steps_.reserve(32);
  stack.reserve(32);
  for (const Tensor& target : targets) steps_[find_or_add_step(target).first].is_target = true;
  PooledVector<bool> is_visited(steps_.size());  // a target has a step before it is reached

  const auto visit_node = [&](const Tensor& value) {
    const auto [index, is_new] = find_or_add_step(value);
    if (is_new || (index < std::ssize(is_visited) && !is_visited[index])) {
      if (!is_new) is_visited[index] = true;
      steps_[index].first_edge = static_cast<int>(edges_.size());
      edges_.resize(edges_.size() + get_inputs(get_node(value)).size(), no_index);
      stack.push_back({index});
    }
    return index;
  };

  visit_node(root);
  while (!stack.empty()) {
    const int index = stack.back().step;
    Node* node = get_node(*steps_[index].value);
    const std::span<SavedTensor> inputs = get_inputs(node);
    if (const std::size_t input = stack.back().next_input++; input < inputs.size()) {
      if (!inputs[input].value.requires_grad()) continue;
      const int source = visit_node(inputs[input].value);
      edges_[steps_[index].first_edge + input] = source;
      continue;
    }
    Step& step = steps_[index];
    step.is_target |= targets.empty() && node->is_leaf;
    step.is_needed = step.is_target;
    for (int& edge : std::span(edges_).subspan(step.first_edge, inputs.size())) {
      if (edge != no_index && !steps_[edge].is_needed) edge = no_index;
      step.is_needed |= edge != no_index;
    }
    if (step.is_needed) post_order_.push_back(index);
    stack.pop_back();
  }
}

int* BackwardPass::find_slot(const Node* node) {
  const std::size_t mask = hash_table_.size() - 1;
  std::size_t slot = (reinterpret_cast<std::uintptr_t>(node) * 0x9E3779B97F4A7C15U >> 32) & mask;
  while (hash_table_[slot] != no_index && get_node(*steps_[hash_table_[slot]].value) != node) slot = (slot + 1) & mask;
  return &hash_table_[slot];
}

std::pair<int, bool> BackwardPass::find_or_add_step(const Tensor& value) {
  if (2 * steps_.size() >= hash_table_.size()) {
    hash_table_.assign(4 * hash_table_.size(), no_index);
    for (int index = 0; index < std::ssize(steps_); ++index) *find_slot(get_node(*steps_[index].value)) = index;
  }
  int& slot = *find_slot(get_node(value));
  if (slot != no_index) return {slot, false};
  slot = static_cast<int>(steps_.size());
  steps_.emplace_back(value);
  return {slot, true};
}

void BackwardPass::order_by_depth() {
  PooledVector<int> depth(steps_.size());  // the length of the longest path from the root
  for (auto index = post_order_.rbegin(); index != post_order_.rend(); ++index) {
    const Step& step = steps_[*index];
    for (const int source : std::span(edges_).subspan(step.first_edge, get_inputs(get_node(*step.value)).size())) {
      if (source != no_index) depth[source] = std::max(depth[source], depth[*index] + 1);
    }
  }
  std::ranges::sort(post_order_, std::greater{},
                    [&](int index) { return std::tuple(depth[index], !steps_[index].is_target, -index); });
}

void BackwardPass::run(Tensor root_gradient, bool release_graph, FunctionRef<void(const Tensor&, Tensor)> on_gradient) {
  if (post_order_.empty()) return;
  const ScopeExit restore{
      [previous = std::exchange(can_reuse_buffers, release_graph)] { can_reuse_buffers = previous; }};
  steps_[post_order_.back()].gradient = std::move(root_gradient);
  for (auto index = post_order_.rbegin(); index != post_order_.rend(); ++index) {
    Step& step = steps_[*index];
    if (Node* node = get_node(*step.value); !node->is_leaf) {
      run_backward(step, *static_cast<OpNode*>(node));
      if (release_graph) release_saved_tensors(*static_cast<OpNode*>(node));
    }
    Tensor gradient = std::move(step.gradient);
    if (step.is_target) on_gradient(*step.value, std::move(gradient));
  }
}

void BackwardPass::run_backward(const Step& step, OpNode& node) {
  const std::span<int> edges = std::span(edges_).subspan(step.first_edge, node.inputs.size());
  const auto find_missing_gradient = [&] { return std::ranges::find_if(edges, [](int edge) { return edge >= 0; }); };
  if (find_missing_gradient() == edges.end()) return;
  require(!node.is_released,
          "{}: this part of the graph was already freed by backward(). Compute it again, detach() it, or use grad()",
          node.name);
  Pullback pullback(*this, node, step.gradient, edges.data());
  node.run_backward(pullback);
  require(find_missing_gradient() == edges.end(), "{}: no derivative was given for input {}", node.name,
          find_missing_gradient() - edges.begin());
}

void BackwardPass::accumulate(int step, Tensor gradient) {
  detail::accumulate(steps_[step].gradient, std::move(gradient));
}

Tensor BackwardPass::take_accumulated_gradient(Pullback& pullback, int input) {
  Tensor& total = pullback.backward_pass_.steps_[pullback.targets_[input]].gradient;
  return total.defined() && internal::is_uniquely_owned(total) && !total.requires_grad() ? std::exchange(total, {})
                                                                                         : Tensor{};
}

}  // namespace detail

Tensor internal::reuse_or_allocate(const Tensor& x) {
  return detail::can_reuse_buffers && is_uniquely_owned(x) && !x.is_variable()
             ? detach(x)
             : Tensor::empty(x.shape(), x.dtype(), x.order());
}

void Pullback::give(int input, Tensor gradient) {
  constexpr int gradient_provided = -2;
  require(input >= 0 && input < std::ssize(node_.inputs), "{}: input index {} is out of range [0, {})", node_.name,
          input, node_.inputs.size());
  require(targets_[input] != gradient_provided, "{}: the gradient of input {} was given twice", node_.name, input);
  if (!needs(input)) return;
  const Tensor& source = node_.inputs[input].value;
  require(gradient.defined() && gradient.shape() == source.shape() && gradient.dtype() == source.dtype(),
          "{}: the gradient of input {} must be {} {}, got {} {}", node_.name, input, source.dtype(), source.shape(),
          gradient.dtype(), gradient.shape());
  backward_pass_.accumulate(std::exchange(targets_[input], gradient_provided), std::move(gradient));
}

}  // namespace luge

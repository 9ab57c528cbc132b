#include <algorithm>
#include <utility>

#include <luge/autograd/record.hpp>

#include "autograd/result_sizes.hpp"
#include "autograd/tensor_internal.hpp"
#include "core/thread_context.hpp"

namespace luge {
namespace {

using Access = detail::TensorAccess;

bool has_flag(Keep keep, Keep flag) { return (std::to_underlying(keep) & std::to_underlying(flag)) != 0; }

void save_tensor(detail::SavedTensor& saved, const Tensor& x, bool keep_elements) {
  Access::set_metadata(saved.value, x.shape(), x.dtype(), x.order(), Access::bytes(x));
  if (!keep_elements || !x.defined()) return;
  Access::storage(saved.value) = Access::storage(x);
  saved.version = internal::get_version(x);
}

const Tensor& get_checked_value(const detail::SavedTensor& saved, const char* op, const char* description) {
  require(saved.value.defined(), "{}: the gradient function reads the op's {}, which Op::keep did not save", op,
          description);
  require(internal::get_version(saved.value) == saved.version,
          "{}: the saved {} of shape {} was modified in place after the op ran, so the gradient would be wrong", op,
          description, saved.value.shape());
  return saved.value;
}

}  // namespace

bool is_recording() { return thread_modes.is_recording; }

NoGrad::NoGrad() : previous_(std::exchange(thread_modes.is_recording, false)) {}

NoGrad::~NoGrad() { thread_modes.is_recording = previous_; }

Tensor variable(Tensor initial) {
  internal::require_defined(initial);
  require(is_floating(initial.dtype()), "variable: expected float32 or float64, got {}", initial.dtype());
  Tensor result = internal::is_uniquely_owned(initial) ? detach(initial) : internal::make_copy(initial);
  Access::node(result) = detail::Shared(new (pool_allocate(sizeof(detail::Node))) detail::Node);
  return result;
}

// Nodes own their inputs, so destroying one may free a long chain. A queue avoids a stack overflow from recursion.
void detail::Node::destroy(Node* node) noexcept {
  if (node->is_leaf) return pool_free(node, sizeof(Node));
  constinit thread_local OpNode* queue = nullptr;
  constinit thread_local bool is_draining = false;
  auto* op = static_cast<OpNode*>(node);
  op->next_to_destroy = std::exchange(queue, op);
  if (std::exchange(is_draining, true)) return;
  while (queue != nullptr) delete std::exchange(queue, queue->next_to_destroy);
  is_draining = false;
}

bool detail::needs_recording(const Tensor& result, std::span<const Input> inputs) {
  ResultSizeScope::add_result(result);
  return thread_modes.is_recording && is_floating(result.dtype()) &&
         std::ranges::any_of(inputs, [](const Input& input) { return input.tensor.requires_grad(); });
}

void detail::attach(OpNode* node, const Op& op, Tensor& result, std::span<const Input> inputs) {
  Shared<Node> owner(node);
  node->name = op.name;
  node->inputs.resize(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i].tensor;
    save_tensor(node->inputs[i], input, has_flag(op.keep, i == 0 ? Keep::first_input : Keep::later_inputs));
    if (input.requires_grad()) Access::node(node->inputs[i].value) = Access::node(input);
  }
  if (has_flag(op.keep, Keep::output))
    save_tensor(node->output, result, true);  // without its node, which would make a cycle
  Access::node(result) = std::move(owner);
}

const Tensor& Pullback::input(int input) const {
  const detail::SavedTensor& saved = node_.inputs[input];
  const bool was_absent = !saved.value.defined() && Access::bytes(saved.value) == nullptr;
  return was_absent ? saved.value : get_checked_value(saved, node_.name, "input");
}

Tensor Pullback::output() const {
  Tensor result = get_checked_value(node_.output, node_.name, "result");
  if (thread_modes.is_recording) Access::node(result) = detail::Shared<detail::Node>::share(&node_);
  return result;
}

}  // namespace luge

#include <algorithm>
#include <atomic>
#include <functional>
#include <string_view>
#include <unordered_set>

#include <luge/autograd/backward.hpp>
#include <luge/autograd/record.hpp>

#include "autograd/backward_pass.hpp"
#include "autograd/no_tape.hpp"
#include "autograd/tensor_internal.hpp"

namespace luge {
namespace {

// Counts calls of `grad` and `backward` that found no path on the tape. It is not thread-local, because a loss may make
// them in worker threads.
constinit std::atomic<std::uint64_t> missing_path_count{0};

const detail::Node* get_entry_key(const Gradients::Entry& entry) { return internal::get_node(entry.variable); }

Tensor make_filled_like(const Tensor& x, double value) {
  return dispatch_floating(x.dtype(), "grad", [&]<class T>(T) {
    Tensor result = Tensor::empty(x.shape(), x.dtype());
    std::fill_n(result.mutable_data<T>(), x.numel(), static_cast<T>(value));
    return result;
  });
}

void require_on_tape(const Tensor& y, const char* op) {
  internal::require_defined(y);
  if (!y.requires_grad()) ++missing_path_count;
  require(y.requires_grad(),
          "{}: the tensor is not on the tape. It depends on no trainable variable, or was computed under NoGrad", op);
}

Tensor make_unit_gradient(const Tensor& y, const char* op) {
  require(y.numel() == 1, "{}: expected one element, got shape {}; reduce it with sum() or mean()", op, y.shape());
  return make_filled_like(y, 1);
}

// Whether each element of the node's result is an element of one of its inputs.
bool is_rearrangement(const detail::Node& node) {
  constexpr std::array<std::string_view, 11> names{"broadcast_to", "cast",   "cat",          "clone",
                                                   "contiguous",   "gather", "index_select", "permute",
                                                   "reshape",      "slice",  "transpose"};
  return !node.is_leaf && std::ranges::contains(names, static_cast<const detail::OpNode&>(node).name);
}

// The tensors that `x` was rearranged from. They have a node and a shape, but may have no elements.
Tensors find_sources(const Tensor& x) {
  Tensors sources;
  std::unordered_set<const detail::Node*> visited;
  for (std::vector<const Tensor*> pending{&x}; !pending.empty();) {
    const Tensor& value = *pending.back();
    pending.pop_back();
    const detail::Node* node = internal::get_node(value);
    if (!value.requires_grad() || !visited.insert(node).second) continue;
    if (is_rearrangement(*node)) {
      for (const detail::SavedTensor& input : static_cast<const detail::OpNode*>(node)->inputs)
        pending.push_back(&input.value);
    } else {
      sources.push_back(value);
    }
  }
  return sources;
}

// A gradient is undefined if `y` does not depend on that element of `xs`.
Tensors compute_gradients(const Tensor& y, const Tensors& xs, Tensor weights) {
  Tensors gradients(xs.size());
  if (xs.empty()) return gradients;
  detail::BackwardPass(y, xs).run(std::move(weights), false, [&](const Tensor& x, const Tensor& gradient) {
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (xs[i].is(x)) gradients[i] = gradient;
    }
  });
  return gradients;
}

// For an `x` that `y` was not computed from. Zero is the wrong gradient if `x` holds elements of a source whose
// gradient is nonzero. It is correct for a column that `y` does not use, as in a higher derivative that vanishes.
void require_independent(const Tensor& y, const Tensor& x, const Tensor& weights) {
  if (!is_rearrangement(*internal::get_node(x))) return;
  const NoGrad guard;
  const Tensors sources = find_sources(x), gradients = compute_gradients(y, sources, weights);
  if (std::ranges::none_of(gradients, &Tensor::defined)) return;
  const Tensors use_counts = compute_gradients(x, sources, make_filled_like(x, 1));
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (!gradients[i].defined()) continue;
    const auto overlaps = [](bool has_gradient, bool is_used) { return has_gradient && is_used; };
    require(
        std::ranges::equal(gradients[i].to_vector<bool>(), use_counts[i].to_vector<bool>(), std::not_fn(overlaps)),
        "grad: y was not computed from x, the result of a {} with shape {}, but from the {} tensor that x was taken "
        "from. Take x first and compute y from it, or call grad(y, source) and take the same part of the gradient",
        static_cast<const detail::OpNode*>(internal::get_node(x))->name, x.shape(), sources[i].shape());
  }
}

}  // namespace

bool detail::try_without_tape(FunctionRef<void()> function) {
  const std::uint64_t initial_count = missing_path_count;
  try {
    const NoGrad guard;
    function();
  } catch (...) {
    if (missing_path_count == initial_count) throw;
  }
  return missing_path_count == initial_count;
}

const Tensor* Gradients::find(const Tensor& variable) const {
  const auto entry = std::ranges::lower_bound(entries_, internal::get_node(variable), {}, get_entry_key);
  return entry != entries_.end() && entry->variable.is(variable) ? &entry->gradient : nullptr;
}

const Tensor& Gradients::operator[](const Tensor& variable) const {
  const Tensor* gradient = find(variable);
  require(gradient != nullptr, "no gradient for this {} tensor: {}", variable.shape(),
          !variable.is_variable()    ? "it was not made by variable(); use grad() for a result"
          : variable.requires_grad() ? "the loss does not depend on it"
                                     : "it is frozen");
  return *gradient;
}

void Gradients::add(const Tensor& variable, Tensor gradient) {
  require(variable.is_variable(), "Gradients::add: the argument `variable` was not made by variable()");
  require(gradient.defined() && gradient.shape() == variable.shape() && gradient.dtype() == variable.dtype(),
          "Gradients::add: expected a gradient of {} {}, got {} {}", variable.dtype(), variable.shape(),
          gradient.dtype(), gradient.shape());
  auto entry = std::ranges::lower_bound(entries_, internal::get_node(variable), {}, get_entry_key);
  if (entry == entries_.end() || !entry->variable.is(variable)) entry = entries_.insert(entry, {variable, {}});
  const NoGrad guard;
  detail::TensorAccess::node(gradient) = {};
  detail::accumulate(entry->gradient, std::move(gradient));
}

Gradients backward(const Tensor& loss, GradientHook ready) {
  require_on_tape(loss, "backward");
  const NoGrad guard;
  PooledVector<Gradients::Entry> entries;
  entries.reserve(16);
  detail::BackwardPass backward_pass(loss, {});
  if (ready) backward_pass.order_by_depth();
  backward_pass.run(make_unit_gradient(loss, "backward"), true, [&](const Tensor& variable, Tensor gradient) {
    if (ready) ready(variable, gradient);
    entries.push_back({variable, std::move(gradient)});
  });

  PooledVector<Gradients::Entry*> sorted(entries.size());
  std::ranges::transform(entries, sorted.begin(), [](auto& entry) { return &entry; });
  std::ranges::sort(sorted, {}, [](const Gradients::Entry* entry) { return get_entry_key(*entry); });
  Gradients gradients;
  gradients.entries_.reserve(entries.size());
  for (Gradients::Entry* entry : sorted) {
    // An op may return the same gradient for two inputs, and the caller may write to each one independently.
    Tensor& gradient = entry->gradient;
    if (!internal::is_uniquely_owned(gradient)) gradient = internal::make_copy(gradient);
    gradients.entries_.push_back(std::move(*entry));
  }
  return gradients;
}

Tensors grad(const Tensor& y, const Tensors& xs, const Tensor& weights) {
  require_on_tape(y, "grad");
  for (const Tensor& x : xs) {
    if (!x.requires_grad()) ++missing_path_count;
    require(x.requires_grad(), "grad: x is not on the tape. Make it with variable() before computing y from it");
  }
  require(!weights.defined() || (weights.shape() == y.shape() && weights.dtype() == y.dtype()),
          "grad: expected weights of {} {}, got {} {}", y.dtype(), y.shape(), weights.dtype(), weights.shape());
  if (xs.empty()) return {};
  const Tensor root_gradient = weights.defined() ? weights : make_unit_gradient(y, "grad");
  Tensors gradients = compute_gradients(y, xs, root_gradient);
  for (std::size_t i = 0; i < xs.size(); ++i) {
    if (!gradients[i].defined()) {
      ++missing_path_count;
      require_independent(y, xs[i], root_gradient);
      gradients[i] = make_filled_like(xs[i], 0);
    }
    if (gradients[i].requires_grad()) continue;
    // A constant gradient is recorded too, so that the next derivative is zero and not an error.
    gradients[i] = record({"constant", Keep::nothing}, std::move(gradients[i]), {xs[i]},
                          [](Pullback& p) { p.give(0, make_filled_like(p.grad(), 0)); });
  }
  return gradients;
}

Tensor grad(const Tensor& y, const Tensor& x) { return grad(y, Tensors{x})[0]; }

}  // namespace luge

// Recording of ops on the autograd tape. Built-in and user-defined ops use the same interface.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// Whether this thread records ops.
bool is_recording();

namespace detail {
class Tracer;
extern constinit thread_local Tracer* tracer;
[[gnu::cold]] void notify_record(const char* op, const Tensor& result);
}  // namespace detail

/// Whether this thread's ops are being traced for export. Code that reads elements is not traceable, so while this is
/// true, an op with a custom loop should compute its result with other ops, and skip checks of values.
inline bool is_tracing() { return __builtin_expect(detail::tracer != nullptr, 0); }

/// Disables recording on this thread for the duration of a scope: `NoGrad guard;`
class [[nodiscard]] NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool previous_;
};

/// The tensors that an op's gradient function reads. The tape saves no others.
enum class Keep : std::uint8_t {
  nothing = 0,
  first_input = 1,
  later_inputs = 2,
  inputs = 3,
  output = 4,
  all = 7,
};

struct Op {
  /// `op_name` must outlive the tape: use a literal.
  Op(const char* op_name, Keep kept = Keep::all) : name(op_name), keep(kept) {}

  const char* name;
  Keep keep;
};

/// One of an op's inputs. It may be undefined, as an absent bias is.
struct Input {
  Input(const Tensor& x) : tensor(x) {}
  const Tensor& tensor;
};

class Pullback;

namespace detail {

struct SavedTensor {
  Tensor value;  ///< Has only a shape, a dtype and a node, unless `Keep` selects it.
  std::uint64_t version = 0;
};

struct OpNode : Node {
  OpNode() { is_leaf = false; }
  OpNode(const OpNode&) = delete;
  virtual ~OpNode() = default;
  virtual void run_backward(Pullback& pullback) = 0;
  virtual void release_closure() = 0;

  static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
  static void operator delete(void* block, std::size_t bytes) { pool_free(block, bytes); }

  const char* name = "";
  bool is_released = false;
  OpNode* next_to_destroy = nullptr;
  PooledVector<SavedTensor> inputs;
  SavedTensor output;
};

template <class Gradient>
struct ClosureNode final : OpNode {
  explicit ClosureNode(Gradient&& gradient) : closure(std::move(gradient)) {}
  void run_backward(Pullback& pullback) override { (*closure)(pullback); }
  void release_closure() override { closure.reset(); }

  std::optional<Gradient> closure;
};

bool needs_recording(const Tensor& result, std::span<const Input> inputs);
void attach(OpNode* node, const Op& op, Tensor& result, std::span<const Input> inputs);

class BackwardPass;

}  // namespace detail

/// The context of an op's gradient function: the gradient of the op's result, and its saved tensors.
class Pullback {
 public:
  /// The gradient with respect to the op's result.
  const Tensor& grad() const { return grad_; }

  /// Whether the gradient of `input` is required. Always true for an op with one input.
  bool needs(int input) const { return targets_[input] >= 0; }

  /// Both throw if the tensor was modified in place after the op ran.
  const Tensor& input(int input) const;
  Tensor output() const;

  const Shape& shape(int input) const { return node_.inputs[input].value.shape(); }

  /// Provides the gradient of `input`, which must have that input's shape and dtype.
  void give(int input, Tensor gradient);

 private:
  friend detail::BackwardPass;

  Pullback(detail::BackwardPass& backward_pass, detail::OpNode& node, const Tensor& grad, int* targets)
      : backward_pass_(backward_pass), node_(node), grad_(grad), targets_(targets) {}

  detail::BackwardPass& backward_pass_;
  detail::OpNode& node_;
  const Tensor& grad_;
  int* targets_;
};

/// Returns `result`, recorded on the tape as a function of `inputs`. `gradient(Pullback&)` provides their gradients; if
/// it uses only differentiable ops, the op has derivatives of every order. It should read tensors through the Pullback
/// and not capture them, because only saved tensors are checked for in-place writes.
///
///     Tensor cube(const Tensor& x) {
///       return record("cube", pow(detach(x), 3), {x},
///                     [](Pullback& p) { p.give(0, 3 * p.grad() * square(p.input(0))); });
///     }
template <class Gradient>
Tensor record(const Op& op, Tensor result, std::span<const Input> inputs, Gradient gradient) {
  if (is_tracing()) detail::notify_record(op.name, result);
  if (detail::needs_recording(result, inputs)) {
    detail::attach(new detail::ClosureNode<Gradient>(std::move(gradient)), op, result, inputs);
  }
  return result;
}

template <class Gradient>
Tensor record(const Op& op, Tensor result, std::initializer_list<Input> inputs, Gradient gradient) {
  return record(op, std::move(result), std::span<const Input>(inputs), std::move(gradient));
}

}  // namespace luge

// Sizes are plain integers, so their dependence on the batch size can be found only by comparing passes. The first two
// passes, at batch sizes 2 and 3, fit each size and attribute as an affine function of the batch size. Later passes
// verify the fit at sizes up to 2^20. Reading dynamic values is an error, so those passes run on shape-only tensors, at
// negligible cost.
#include "io/onnx/program.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <set>

#include <luge/core/threads.hpp>
#include <luge/ops/index.hpp>

#include "autograd/tensor_internal.hpp"
#include "autograd/trace.hpp"
#include "io/onnx/converters.hpp"

namespace luge::io::onnx {
namespace {

using Access = detail::TensorAccess;
using internal::get_version;

constexpr Index record_batch_size = 2, fit_batch_size = 3, max_batch_size = Index{1} << 20;
constexpr const char* fixed_batch_hint = "for a fixed batch size, set batch_axes to std::nullopt";

AffineExpressions make_expressions(const auto& values) {
  AffineExpressions expressions;
  for (const auto value : values) expressions.push_back({static_cast<double>(value)});
  return expressions;
}

Tensor make_shape_only_tensor(const Shape& shape, DType dtype) {
  checked_bytes(shape, size_of(dtype));
  Tensor result = Tensor::empty({0});
  Access::set_metadata(result, shape, dtype, {}, nullptr);
  return result;
}

bool is_same_view(const Tensor& a, const Tensor& b) {
  return Access::storage(a).get() == Access::storage(b).get() && Access::bytes(a) == Access::bytes(b) &&
         a.shape() == b.shape() && a.order() == b.order();
}

bool has_same_values(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         internal::get_byte_view(internal::ensure_layout(a)) == internal::get_byte_view(internal::ensure_layout(b));
}

// Repeats the samples of `example` along `axis` to reach `batch_size`.
Tensor resize_batch(const Tensor& example, Index axis, Index batch_size) {
  std::vector<Index> indices(batch_size);
  for (Index i = 0; i < batch_size; ++i) indices[i] = i % example.size(axis);
  return index_select(example, axis, tensor({batch_size}, indices));
}

// One pass, which records the program, fits its affine expressions, or verifies them.
class TracePass final : public detail::Tracer {
 public:
  TracePass(Program& program, Index batch_size) : program_(program), batch_size_(batch_size) {}

  /// Throws if `pass` cannot be exported. If the model itself rejects this batch size, returns its error message.
  std::optional<std::string> run(const OnnxPass& pass, const Tensors& examples, const BatchAxes& batch_axes) {
    try {
      Tensors inputs;
      for (std::size_t i = 0; i < examples.size(); ++i) inputs.push_back(add_input(examples[i], batch_axes[i]));
      const Tensors results = [&] {
        const TraceScope scope(this);
        const SingleThreaded single_threaded;  // so that the ops of `parallel_tasks` are traced too
        return pass(inputs);
      }();
      record_outputs(results);
    } catch (const std::exception& error) {
      if (export_error_.empty()) return error.what();
      throw;
    }
    require(export_error_.empty(), "{}", export_error_);  // the model may have caught it
    return {};
  }

  Tensor on_call(const OpCall& call, FunctionRef<Tensor()> compute) override {
    if (!has_converter(call.op))
      throw_error("the op \"{}\" cannot be exported. If it is random, skip it unless is_training()", call.op);
    Node node{.op = call.op};
    for (const Input& input : call.inputs)
      node.inputs.push_back(input.tensor.defined() ? find_node(input.tensor) : absent_input);
    for (const Attribute& attribute : call.attributes) node.attributes.push_back(make_expressions(attribute.numbers));
    return add_node(std::move(node), compute);
  }

  // The first pass only records a read, because the enclosing op reports its name later.
  void on_read(const Tensor& x) override {
    const auto found = node_indices_.find(Access::trace_id(x));
    if (found == node_indices_.end()) return require_values(x);
    if (is_recording()) return pending_reads_.push_back(found->second);
    const Node& node = program_.nodes[found->second];
    if (!node.is_dynamic) return;
    if (node.reader_op != nullptr) {
      throw_error(
          "the op \"{}\" cannot be exported, because it reads elements directly. While is_tracing(), compute its "
          "result with other ops",
          node.reader_op);
    }
    throw_error(
        "the elements of {} are read or written outside any op, such as by item(), values() or assign(). They depend "
        "on the input or its batch size, so this cannot be traced: use ops such as where() and cat()",
        node.op == "input" ? "an input" : fmt::format("the result of \"{}\"", node.op));
  }

  void on_record(const char* op, const Tensor& result) override {
    if (!is_recording() || is_unmodified_result(result)) return;
    for (const int index : std::exchange(pending_reads_, {})) program_.nodes[index].reader_op = op;
  }

 private:
  bool is_recording() const { return batch_size_ == record_batch_size; }
  bool is_fitting() const { return batch_size_ == fit_batch_size; }
  bool is_verifying() const { return !is_recording() && !is_fitting(); }

  template <class... Args>
  [[noreturn]] void throw_error(fmt::format_string<const Args&...> format, const Args&... arguments) {
    export_error_ = fmt::format(format, arguments...);
    throw Error(export_error_);
  }

  [[noreturn]] void throw_control_flow_error(std::string_view op) {
    throw_error("the model's control flow differs at batch size {} from that at {}, starting at \"{}\"; {}",
                batch_size_, record_batch_size, op, fixed_batch_hint);
  }

  void require_values(const Tensor& x) {
    if (Access::bytes(x) == nullptr)
      throw_error("the model keeps a result for its next call; make that state an input and an output");
  }

  Tensor add_input(const Tensor& example, std::optional<Index> axis) {
    return add_node({.op = "input"}, [&] {
      return axis ? resize_batch(example, *axis, batch_size_) : internal::make_copy(example, example.shape(), {});
    });
  }

  // Whether `x` is the result of a node of this pass, with no in-place write since.
  bool is_unmodified_result(const Tensor& x) const {
    const auto found = node_indices_.find(Access::trace_id(x));
    return found != node_indices_.end() && versions_[found->second] == get_version(x);
  }

  // Returns the index of the node that produces `x`. A tensor that no op produced becomes a constant.
  int find_node(const Tensor& x) {
    if (is_unmodified_result(x)) return node_indices_.at(Access::trace_id(x));
    on_read(x);
    std::vector<std::pair<Tensor, int>>& views = constants_[{Access::bytes(x), get_version(x)}];
    for (const auto& [view, index] : views) {
      if (is_same_view(view, x)) return index;
    }
    const int index = get_next_index();
    views.emplace_back(x, index);
    add_node({.op = "constant"}, [&] { return x; });
    Node& node = program_.nodes[index];
    if (is_recording()) {
      constant_bytes_ += internal::get_byte_count(x);
      if (constant_bytes_ > max_file_bytes) throw_error(file_too_large_message);
      node.source = x;
      node.version = get_version(x);
      node.values = internal::make_copy(x, x.shape(), {});
    }
    const bool is_unchanged =
        is_same_view(node.source, x) && node.version == get_version(x) && !internal::is_borrowed(x);
    if (!is_unchanged && !has_same_values(node.values, x)) {
      throw_error(
          "a {} tensor of shape {} that no op computed changes with the batch size, or from call to call. Build it "
          "with ops such as arange() and full()",
          x.dtype(), x.shape());
    }
    return index;
  }

  int get_next_index() const { return static_cast<int>(versions_.size()); }

  Tensor add_node(Node node, FunctionRef<Tensor()> compute) {
    static std::atomic<std::uint32_t> last_trace_id;
    Tensor result = is_recording() ? record_node(std::move(node), compute) : replay_node(node, compute);
    do Access::trace_id(result) = ++last_trace_id;
    while (Access::trace_id(result) == 0);
    node_indices_[Access::trace_id(result)] = get_next_index();
    versions_.push_back(get_version(result));
    return result;
  }

  Tensor record_node(Node node, FunctionRef<Tensor()> compute) {
    Tensor result = compute();
    node.shape = make_expressions(result.shape());
    node.dtype = result.dtype();
    program_.nodes.push_back(std::move(node));
    return result;
  }

  Tensor replay_node(const Node& observed, FunctionRef<Tensor()> compute) {
    if (get_next_index() == std::ssize(program_.nodes)) throw_control_flow_error(observed.op);
    Node& node = program_.nodes[get_next_index()];
    if (observed.op != node.op || observed.inputs != node.inputs) throw_control_flow_error(observed.op);
    for (std::size_t i = 0; i < node.attributes.size(); ++i)
      match_expressions(node, node.attributes[i], observed.attributes[i]);
    if (is_verifying() && node.is_dynamic) {
      Shape shape;
      for (const AffineExpression size : node.shape) shape.push_back(static_cast<Index>(size.evaluate(batch_size_)));
      return make_shape_only_tensor(shape, node.dtype);
    }
    Tensor result = compute();
    if (result.dtype() != node.dtype) throw_control_flow_error(observed.op);
    if (node.op != "constant") match_expressions(node, node.shape, make_expressions(result.shape()));
    node.is_dynamic |= node.op == "input" || std::ranges::any_of(node.inputs, [&](int input) {
                         return input != absent_input && program_.nodes[input].is_dynamic;
                       });
    return result;
  }

  void match_expressions(Node& node, AffineExpressions& fitted, const AffineExpressions& observed) {
    if (fitted.size() != observed.size()) throw_control_flow_error(node.op);
    for (std::size_t i = 0; i < fitted.size(); ++i) {
      const double value = observed[i].offset, expected = fitted[i].evaluate(batch_size_);
      if (value == expected || (std::isnan(value) && std::isnan(expected))) continue;
      if (is_fitting() && std::isfinite(value - expected)) {
        fitted[i] = {.offset = expected - (value - expected) * record_batch_size, .coefficient = value - expected};
        node.is_dynamic = true;
        continue;
      }
      // 0.1 * n is affine up to rounding, which is tolerated only for floating-point results.
      const bool is_rounding_error =
          !fitted[i].is_constant() && is_floating(node.dtype) &&
          std::abs(value - expected) <= 1e-13 * std::abs(fitted[i].coefficient) * static_cast<double>(batch_size_);
      if (is_rounding_error) continue;
      const bool is_scalar_operand = node.op == "full" && node.shape.empty();  // such as the 2 in x / 2
      throw_error("{} is {} at batch size 2, {} at 3 and {} at {}. Only a * batch + b can be exported; {}",
                  is_scalar_operand ? "a scalar operand" : fmt::format("a size or attribute of \"{}\"", node.op),
                  fitted[i].evaluate(record_batch_size), fitted[i].evaluate(fit_batch_size), value, batch_size_,
                  fixed_batch_hint);
    }
  }

  void record_outputs(const Tensors& results) {
    std::vector<int> outputs;
    for (const Tensor& result : results) {
      if (!result.defined()) throw_error("output {} is undefined", outputs.size());
      outputs.push_back(find_node(result));
    }
    if (is_recording()) program_.outputs = outputs;
    if (get_next_index() < std::ssize(program_.nodes)) throw_control_flow_error(program_.nodes[get_next_index()].op);
    if (outputs != program_.outputs) throw_control_flow_error("output");
  }

  Program& program_;
  Index batch_size_;
  std::map<std::uint32_t, int> node_indices_;  // by trace ID
  std::vector<std::uint64_t> versions_;        // of each node's result
  // Keyed by address and version. Holding a tensor prevents the reuse of its address.
  std::map<std::pair<const std::byte*, std::uint64_t>, std::vector<std::pair<Tensor, int>>> constants_;
  Index constant_bytes_ = 0;
  std::vector<int> pending_reads_;
  std::string export_error_;
};

// A tied parameter gets its first name.
void name_constants(Program& program, const StateDict& state) {
  for (Node& node : program.nodes) {
    if (!node.source.defined() || node.version != get_version(node.source)) continue;
    const auto match =
        std::ranges::find_if(state, [&](const Parameter& entry) { return is_same_view(entry.value, node.source); });
    if (match != state.end()) node.name = match->name;
  }
}

}  // namespace

Program trace(const OnnxPass& pass, const Tensors& examples, const BatchAxes& batch_axes, const StateDict& state) {
  const nn::Inference inference;
  pass(examples);  // Reports the model's own error for an invalid example, and runs any lazy initialization.

  Program program;
  for (const Index batch_size : {record_batch_size, fit_batch_size}) {
    if (const auto message = TracePass(program, batch_size).run(pass, examples, batch_axes))
      fail("at batch size {}: {}; specify each input's batch axis in batch_axes, or {}", batch_size, *message,
           fixed_batch_hint);
  }

  for (const Node& node : program.nodes) {
    require(!node.source.defined() ||
                std::ranges::none_of(examples, [&](const Tensor& x) { return is_same_view(x, node.source); }),
            "the function captures an example tensor, which would become a constant; use the function's arguments");
  }

  std::set<Index> batch_sizes{1, 5, 6, 7, 10, 100, 1000};
  for (Index batch_size = 4; batch_size <= max_batch_size; batch_size *= 2)
    batch_sizes.insert({batch_size, batch_size + 1});
  for (std::size_t i = 0; i < examples.size(); ++i) {
    if (batch_axes[i] && examples[i].size(*batch_axes[i]) > fit_batch_size)
      batch_sizes.insert(examples[i].size(*batch_axes[i]));
  }
  // Batch sizes at which the model throws, as for the variance of one sample, need no verification.
  std::vector<std::string> model_errors;
  for (const Index batch_size : batch_sizes) {
    if (auto message = TracePass(program, batch_size).run(pass, examples, batch_axes))
      model_errors.push_back(std::move(*message));
  }
  if (model_errors.size() == batch_sizes.size())
    fail("the model accepts only batch sizes 2 and 3, or computes on other threads: {}", model_errors[0]);
  name_constants(program, state);
  return program;
}

}  // namespace luge::io::onnx

// Tracing of ops for export. A composition of other ops is traceable as it is. An op that reads elements starts with
// `if (is_tracing()) return trace_op(...)`; otherwise the tracer detects the read and the export fails.
#pragma once

#include <concepts>
#include <span>
#include <vector>

#include <luge/autograd/record.hpp>
#include <luge/core/function_ref.hpp>

namespace luge {

/// An attribute of an op: a number, or a list of numbers.
struct Attribute {
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Attribute(Number number) : numbers{static_cast<double>(number)} {}
  Attribute(const Shape& sizes) : numbers(sizes.begin(), sizes.end()) {}
  Attribute(DType dtype) : Attribute(static_cast<int>(dtype)) {}

  std::vector<double> numbers;
};

/// One call of an op. Its name, inputs and attributes must determine what it computes.
struct OpCall {
  const char* op;
  std::span<const Input> inputs;
  std::span<const Attribute> attributes;
};

/// Observes the ops of one thread. It identifies their results by the trace IDs that it assigns to them.
class detail::Tracer {
 public:
  /// Returns the result of `compute`, or a placeholder for it.
  virtual Tensor on_call(const OpCall& call, FunctionRef<Tensor()> compute) = 0;
  /// The elements of `x`, which has a trace ID, were read or written outside `on_call`.
  virtual void on_read(const Tensor& x) = 0;
  /// `op` called `record` outside `on_call`, as a user-defined op does.
  virtual void on_record(const char* op, const Tensor& result) = 0;

 protected:
  ~Tracer() = default;
};

/// Sets this thread's tracer, which may be null, for the duration of a scope.
class [[nodiscard]] TraceScope {
 public:
  explicit TraceScope(detail::Tracer* tracer) : previous_(std::exchange(detail::tracer, tracer)) {}
  TraceScope(const TraceScope&) = delete;
  ~TraceScope() { detail::tracer = previous_; }

 private:
  detail::Tracer* previous_;
};

/// Notifies the tracer of a call of `op`. Tracing is disabled inside `compute`, so it can call the op again.
[[gnu::cold]] Tensor trace_op(const char* op, std::span<const Input> inputs,
                              std::initializer_list<Attribute> attributes, FunctionRef<Tensor()> compute);
[[gnu::cold]] Tensor trace_op(const char* op, std::initializer_list<Input> inputs,
                              std::initializer_list<Attribute> attributes, FunctionRef<Tensor()> compute);
[[gnu::cold]] Tensor trace_op(const char* op, Tensor (*function)(const Tensor&), const Tensor& x);

}  // namespace luge

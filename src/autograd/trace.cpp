#include "autograd/trace.hpp"

#include "autograd/read_probe.hpp"

namespace luge {

constinit thread_local detail::Tracer* detail::tracer = nullptr;

void detail::notify_record(const char* op, const Tensor& result) { tracer->on_record(op, result); }

void Tensor::notify_host_read() const {
  if (trace_id_ == ReadProbe::trace_id) {
    ++ReadProbe::read_count;
    return;
  }
  if (is_tracing()) detail::tracer->on_read(*this);
  require(data_ != nullptr, "this tensor was made while a model was being exported, and has a shape but no values");
}

Tensor trace_op(const char* op, std::span<const Input> inputs, std::initializer_list<Attribute> attributes,
                FunctionRef<Tensor()> compute) {
  detail::Tracer& tracer = *detail::tracer;
  const TraceScope paused(nullptr);
  return tracer.on_call({op, inputs, attributes}, compute);
}

Tensor trace_op(const char* op, std::initializer_list<Input> inputs, std::initializer_list<Attribute> attributes,
                FunctionRef<Tensor()> compute) {
  return trace_op(op, std::span<const Input>(inputs), attributes, compute);
}

Tensor trace_op(const char* op, Tensor (*function)(const Tensor&), const Tensor& x) {
  return trace_op(op, {x}, {}, [&] { return function(x); });
}

}  // namespace luge

#include <cstring>
#include <optional>

#include <luge/core/threads.hpp>
#include <luge/nn/predict.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::nn {
namespace {

// For a single sample, waking a thread usually costs more than it saves, and the host program may need the other cores.
std::optional<SingleThreaded> make_thread_scope(const Shape& input_shape) {
  if (input_shape.rank() >= 2 && input_shape[0] > 1) return std::nullopt;
  return std::optional<SingleThreaded>(std::in_place);
}

template <class In, class Out>
void predict_into(const Layer& model, const Shape& shape, std::span<const In> input, std::span<Out> output) {
  const auto thread_scope = make_thread_scope(shape);
  const Tensor result = internal::ensure_layout(predict(model, borrow(shape, input)));
  require(result.dtype() == dtype_of<Out> && result.numel() == std::ssize(output),
          "predict: the result is {} {}, but the output buffer holds {} values of {}", result.dtype(), result.shape(),
          output.size(), dtype_of<Out>);
  if (!output.empty()) std::memcpy(output.data(), internal::get_bytes(result), output.size_bytes());
}

}  // namespace

Tensor predict(const Layer& model, const Tensor& input) {
  const Inference inference;
  const auto thread_scope = make_thread_scope(input.shape());
  Tensor result = model(input);
  // The result must not alias the caller's memory or its tape node, even if the model only reshapes.
  if (is_tracing()) return clone(result);
  if (!internal::is_uniquely_owned(result)) return internal::make_copy(result);
  return result;
}

void predict(const Layer& model, const Shape& shape, std::span<const float> input, std::span<float> output) {
  predict_into(model, shape, input, output);
}

void predict(const Layer& model, const Shape& shape, std::span<const double> input, std::span<double> output) {
  predict_into(model, shape, input, output);
}

void predict(const Layer& model, const Shape& shape, std::span<const Index> input, std::span<float> output) {
  predict_into(model, shape, input, output);
}

}  // namespace luge::nn

#include "kernels/recurrent.hpp"

#include <utility>

#include <luge/ops/activation.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/matmul.hpp>
#include <luge/ops/recurrent.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "autograd/trace.hpp"
#include "ops/checks.hpp"
#include "ops/decomposition.hpp"
#include "ops/index_checks.hpp"
#include "ops/masked.hpp"

namespace luge {
namespace {

constexpr const char* op = "recurrent";

// The inputs of the fused op. Its single result packs the output and then the final state, as rows of `size`.
enum Argument : std::uint8_t { input, input_weight, input_bias, weight, bias, initial_state, lengths, argument_count };

struct RecurrentConfig {
  Cell cell;
  bool reverse;
  Index batch, steps, size;

  Index get_gate_width() const { return gate_count(cell) * size; }

  template <class T>
  kernels::Recurrence<T> make_kernel(const Tensor& row_major_weight, const Tensor& sample_lengths) const {
    const kernels::CellKernels<T>& cells = kernels::get_cell_kernels<T>();
    return {.cell = std::array{cells.tanh, cells.relu, cells.gru, cells.lstm}[std::to_underlying(cell)],
            .batch = batch,
            .steps = steps,
            .size = size,
            .gates = gate_count(cell),
            .reverse = reverse,
            .lengths = get_data_or_null<Index>(sample_lengths),
            .weight = row_major_weight.data<T>()};
  }
};

// The per-step values that the backward pass needs.
struct SavedActivations {
  Tensor gates, hidden, cell_state, auxiliary;

  static SavedActivations allocate(Tensor input_projection, const RecurrentConfig& config, bool needs_backward) {
    if (!needs_backward) return {std::move(input_projection), {}, {}, {}};
    const auto allocate_rows = [&] {
      return Tensor::empty({config.batch * config.steps, config.size}, input_projection.dtype());
    };
    const Tensor hidden = allocate_rows();
    // Arrays that this cell never accesses alias `hidden`.
    return {input_projection, hidden, config.cell == Cell::lstm ? allocate_rows() : hidden,
            gate_count(config.cell) > 1 ? allocate_rows() : hidden};
  }

  template <class T>
  kernels::Recurrence<T>::SavedActivations get_pointers() const {
    const auto get_pointer = [](const Tensor& x) {
      return x.defined() ? reinterpret_cast<T*>(internal::get_bytes(x)) : nullptr;
    };
    return {get_pointer(gates), get_pointer(hidden), get_pointer(cell_state), get_pointer(auxiliary)};
  }
};

// The next hidden and cell state, in primitive ops.
std::pair<Tensor, Tensor> compute_cell_step(Cell cell, const Tensor& input_projection, const Tensor& hidden_projection,
                                            const Tensor& h, const Tensor& c) {
  if (cell == Cell::gru) {
    const Tensors a = chunk(input_projection, 3, 1), b = chunk(hidden_projection, 3, 1);
    const Tensor candidate = tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]);
    return {candidate + sigmoid(a[1] + b[1]) * (h - candidate), c};
  }
  const Tensor total = input_projection + hidden_projection;
  if (cell != Cell::lstm) return {cell == Cell::relu ? relu(total) : tanh(total), c};
  const Tensors gates = chunk(total, 4, 1);
  const Tensor cell_state = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(cell_state), cell_state};
}

Tensor decompose_recurrence(const RecurrentConfig& config, const Tensors& inputs) {
  Tensor h = select(inputs[initial_state], 0, 0), c = select(inputs[initial_state], 0, 1);
  const Tensor input_projection = reshape(linear(inputs[input], inputs[input_weight], inputs[input_bias]),
                                          {config.batch, config.steps, config.get_gate_width()});
  Tensors outputs(config.steps);
  for (Index iteration = 0; iteration < config.steps; ++iteration) {
    const Index step = config.reverse ? config.steps - 1 - iteration : iteration;
    const auto [next_h, next_c] = compute_cell_step(config.cell, select(input_projection, 1, step),
                                                    linear(h, inputs[weight], inputs[bias]), h, c);
    const Tensor is_active = inputs[lengths].defined() ? unsqueeze(inputs[lengths] > step, 1) : ones({}, boolean);
    h = where(is_active, next_h, h);
    c = where(is_active, next_c, c);
    outputs[step] = where(is_active, h, 0);
  }
  return cat({flatten(stack(outputs, 1), 0, 1), h, c});
}

template <class T>
void compute_gradients(Pullback& p, const RecurrentConfig& config, const SavedActivations& saved) {
  const Tensor grad_output = internal::ensure_layout(p.grad());
  const Index rows = config.batch * config.steps;
  Tensor grad_state = clone(internal::make_view(grad_output, p.shape(initial_state), {}, rows * config.size));
  Tensor grad_input_projection = internal::reuse_or_allocate(saved.gates);
  Tensor grad_hidden_projection = config.cell == Cell::gru
                                      ? Tensor::empty({rows, config.get_gate_width()}, grad_output.dtype())
                                      : grad_input_projection;
  config.make_kernel<T>(internal::ensure_layout(p.input(weight)), p.input(lengths))
      .backward(saved.get_pointers<T>(), grad_output.data<T>(), grad_state.mutable_data<T>(), p.needs(initial_state),
                grad_input_projection.mutable_data<T>(), grad_hidden_projection.mutable_data<T>());
  if (p.needs(weight)) p.give(weight, compute_weight_gradient(grad_hidden_projection, saved.hidden));
  if (p.needs(bias)) p.give(bias, sum(grad_hidden_projection, 0));
  if (p.needs(input_weight)) p.give(input_weight, compute_weight_gradient(grad_input_projection, p.input(input)));
  if (p.needs(input_bias)) p.give(input_bias, sum(grad_input_projection, 0));
  if (p.needs(input)) p.give(input, matmul(grad_input_projection, p.input(input_weight)));
  p.give(initial_state, std::move(grad_state));
}

Tensor run_fused_recurrence(const RecurrentConfig& config, const std::array<Input, argument_count>& inputs) {
  const DType dtype = inputs[weight].tensor.dtype();
  Tensor result = Tensor::empty({config.batch * (config.steps + 2), config.size}, dtype);
  Tensor state =
      internal::make_view(result, {2, config.batch, config.size}, {}, config.batch * config.steps * config.size);
  state.assign(detach(inputs[initial_state].tensor));
  // One GEMM computes the input projection of all steps, which the steps then overwrite.
  const auto get_detached = [&](Argument argument) {
    return inputs[argument].tensor.defined() ? detach(inputs[argument].tensor) : Tensor{};
  };
  const SavedActivations saved =
      SavedActivations::allocate(linear(get_detached(input), get_detached(input_weight), get_detached(input_bias)),
                                 config, detail::needs_recording(result, inputs));
  dispatch_floating(dtype, op, [&]<class T>(T) {
    config.make_kernel<T>(internal::ensure_layout(inputs[weight].tensor), inputs[lengths].tensor)
        .forward(saved.get_pointers<T>(), get_data_or_null<T>(inputs[bias].tensor), state.mutable_data<T>(),
                 result.mutable_data<T>());
  });
  return record({op, Keep::inputs}, std::move(result), inputs, [=](Pullback& p) {
    if (is_recording())
      return differentiate_decomposition(
          p, argument_count, [&](const Tensors& arguments) { return decompose_recurrence(config, arguments); });
    dispatch_floating(dtype, op, [&]<class T>(T) { compute_gradients<T>(p, config, saved); });
  });
}

// A traced op has one result, so the final states follow the output as two more steps.
RecurrentResult trace_recurrent(Cell cell, const Tensor& x, const RecurrentWeights& weights,
                                const RecurrentStart& start, bool reverse) {
  const char* name = std::array{"rnn_tanh", "rnn_relu", "gru", "lstm"}[std::to_underlying(cell)];
  const Tensor packed = trace_op(
      name,
      {x, weights.input, weights.hidden, weights.input_bias, weights.hidden_bias, start.lengths, start.h, start.c},
      {reverse}, [&] {
        const auto [output, h, c] = recurrent(cell, x, weights, start, reverse);
        return cat({output, unsqueeze(h, 1), unsqueeze(c.defined() ? c : h, 1)}, 1);
      });
  return {slice(packed, 1, 0, -2), select(packed, 1, -2), cell == Cell::lstm ? select(packed, 1, -1) : Tensor{}};
}

}  // namespace

RecurrentResult recurrent(Cell cell, const Tensor& x, const RecurrentWeights& weights, const RecurrentStart& start,
                          bool reverse) {
  require(weights.input.rank() == 2 && weights.hidden.rank() == 2, "{}: expected weights with 2 axes, got {} and {}",
          op, weights.input.shape(), weights.hidden.shape());
  require(x.rank() == 3 && x.size(1) > 0 && x.size(2) == weights.input.size(1),
          "{}: expected input [n, steps, {}], got {}", op, weights.input.size(1), x.shape());
  const RecurrentConfig config{cell, reverse, x.size(0), x.size(1), weights.hidden.size(1)};
  const Shape state_shape{config.batch, config.size};
  require_optional(op, "input weights", weights.input, {config.get_gate_width(), x.size(2)}, x);
  require_optional(op, "hidden weights", weights.hidden, {config.get_gate_width(), config.size}, x);
  require(weights.input_bias.defined() == weights.hidden_bias.defined(), "{}: expected both biases or neither", op);
  for (const Tensor* gate_bias : {&weights.input_bias, &weights.hidden_bias})
    require_optional(op, "bias", *gate_bias, {config.get_gate_width()}, x);
  require_optional(op, "h", start.h, state_shape, x);
  require_optional(op, "c", start.c, state_shape, x);
  require(cell == Cell::lstm || !start.c.defined(), "{}: only an LSTM has a cell state c", op);
  require(!start.lengths.defined() || start.lengths.shape() == Shape{config.batch},
          "{}: expected a length for each sample of input {}, whose batch axis comes first, got {}", op, x.shape(),
          start.lengths.shape());
  if (is_tracing()) return trace_recurrent(cell, x, weights, start, reverse);
  for (const Index length : start.lengths.dtype() == i64 ? start.lengths.to_vector<Index>() : std::vector<Index>{}) {
    require(length >= 0 && length <= config.steps, "{}: length {} is out of range [0, {}]: input {} has {} steps", op,
            length, config.steps, x.shape(), config.steps);
  }
  const Tensor checked_lengths =
      start.lengths.defined() ? validate_indices(op, "length", start.lengths, config.steps + 1) : Tensor{};

  // Only the GRU needs its two biases separately.
  const bool merge_biases = cell != Cell::gru && weights.input_bias.defined();
  const auto get_state_or_zeros = [&](const Tensor& state) {
    return state.defined() ? state : zeros(state_shape, x.dtype());
  };
  const Tensor packed = run_fused_recurrence(
      config,
      {flatten(x, 0, 1), weights.input, merge_biases ? weights.input_bias + weights.hidden_bias : weights.input_bias,
       weights.hidden, merge_biases ? Tensor{} : weights.hidden_bias,
       stack({get_state_or_zeros(start.h), get_state_or_zeros(start.c)}), checked_lengths});
  const Index rows = config.batch * config.steps;
  return {reshape(slice(packed, 0, 0, rows), {config.batch, config.steps, config.size}),
          slice(packed, 0, rows, rows + config.batch),
          cell == Cell::lstm ? slice(packed, 0, rows + config.batch) : Tensor{}};
}

}  // namespace luge

#include <luge/core/settings.hpp>
#include <luge/nn/init.hpp>
#include <luge/nn/recurrent.hpp>
#include <luge/ops/shape.hpp>

#include "nn/format_option.hpp"

namespace luge::nn {

Recurrent::Recurrent(const char* name, Cell cell, Index in, Index size, const RecurrentOptions& options)
    : name_(name), cell_(cell), input_size_(in), hidden_size_(size), options_(options) {
  CheckSettings(name)
      .positive("in", in)
      .positive("size", size)
      .positive("layers", options.layers)
      .fraction("dropout", options.dropout);
  require(!options.relu || cell == Cell::relu, "{}: the relu option applies only to RNN", name);
  require(options.dropout == 0 || options.layers > 1,
          "{}: dropout is applied between layers, so it requires layers >= 2, got {}", name, options.layers);
  const Index gate_size = gate_count(cell) * size;
  const auto make_bias = [&] { return options.bias ? init::default_variable({gate_size}, size) : Tensor{}; };
  for (Index index = 0; index < options.layers * direction_count(); ++index) {
    const Index input_size = index < direction_count() ? in : direction_count() * size;
    weights.push_back({init::default_variable({gate_size, input_size}, size),
                       init::default_variable({gate_size, size}, size), make_bias(), make_bias()});
  }
}

RecurrentResult Recurrent::operator()(const Tensor& x, const RecurrentStart& start) const {
  require(x.rank() == 3 && x.size(2) == input_size_, "{}: expected input [n, steps, {}], got {}", name_, input_size_,
          x.shape());
  const Shape state_shape{weights.size(), x.size(0), hidden_size_};
  const auto select_state = [&](const Tensor& state, Index index) {
    if (!state.defined()) return state;
    require(state.shape() == state_shape, "{}: expected an initial state of shape {}, got {}", name_, state_shape,
            state.shape());
    return select(state, 0, index);
  };
  Tensor value = x;
  Tensors hidden_states, cell_states;
  for (Index layer = 0; layer < options_.layers; ++layer) {
    if (layer > 0 && is_training()) value = dropout(value, options_.dropout);
    Tensors outputs;
    for (Index direction = 0; direction < direction_count(); ++direction) {
      const Index index = layer * direction_count() + direction;
      const RecurrentResult result =
          recurrent(cell_, value, weights[index],
                    {select_state(start.h, index), select_state(start.c, index), start.lengths}, direction == 1);
      outputs.push_back(result.output);
      hidden_states.push_back(result.h);
      cell_states.push_back(result.c);
    }
    value = options_.bidirectional ? cat(outputs, 2) : outputs[0];
  }
  return {value, stack(hidden_states), cell_ == Cell::lstm ? stack(cell_states) : Tensor{}};
}

void Recurrent::visit(Visitor& visitor) {
  for (Index index = 0; index < std::ssize(weights); ++index) {
    const std::string suffix =
        fmt::format("_l{}{}", index / direction_count(), index % direction_count() == 1 ? "_reverse" : "");
    visitor.parameter("weight_ih" + suffix, weights[index].input, Role::matrix);
    visitor.parameter("weight_hh" + suffix, weights[index].hidden, Role::matrix);
    visitor.parameter("bias_ih" + suffix, weights[index].input_bias, Role::bias);
    visitor.parameter("bias_hh" + suffix, weights[index].hidden_bias, Role::bias);
  }
}

std::string Recurrent::settings() const {
  return fmt::format("{}, {}{}", input_size_, hidden_size_,
                     options_.layers > 1 ? fmt::format(", {} layers", options_.layers) : "") +
         format_non_default("bidirectional", options_.bidirectional) +
         format_non_default("dropout", options_.dropout, 0) + format_non_default("relu", options_.relu);
}

}  // namespace luge::nn

#include <algorithm>

#include <luge/io/onnx.hpp>

#include "io/guarded_write.hpp"
#include "io/onnx/converters.hpp"

namespace luge {
namespace io::onnx {
namespace {

#ifdef LUGE_HAS_ONNX

Names resolve_names(const char* kind, Names names, std::size_t count) {
  require(count > 0, "expected at least one {}", kind);
  require(names.empty() || names.size() == count, "expected {} {} names, got {}", count, kind, names.size());
  while (names.size() < count) names.push_back(count == 1 ? kind : fmt::format("{}_{}", kind, names.size()));
  return names;
}

BatchAxes resolve_batch_axes(const Tensors& examples, const Names& names, BatchAxes axes) {
  if (axes.empty()) axes.resize(examples.size(), 0);
  require(axes.size() == examples.size(), "expected {} batch_axes, got {}", examples.size(), axes.size());
  Index batch_size = 0;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Tensor& example = examples[i];
    require(example.defined(), "the example of \"{}\" is undefined", names[i]);
    if (!axes[i]) continue;
    const Index size = example.shape()[example.shape().axis(*axes[i], "batch_axes")];
    require(size > 0, "the example of \"{}\" has no samples", names[i]);
    require(batch_size == 0 || size == batch_size,
            "the example of \"{}\" has {} samples, but an earlier one has {}; specify each input's batch axis in "
            "batch_axes",
            names[i], size, batch_size);
    batch_size = size;
  }
  return axes;
}

// Marks the nodes that the outputs depend on.
std::vector<bool> find_live_nodes(const Program& program) {
  std::vector<bool> is_live(program.nodes.size());
  for (const int output : program.outputs) is_live[output] = true;
  for (std::size_t index = is_live.size(); index-- > 0;) {
    for (const int input : program.nodes[index].inputs) {
      if (is_live[index] && input != absent_input) is_live[input] = true;
    }
  }
  return is_live;
}

void export_model(const StateDict& state, const OnnxPass& pass, const Tensors& examples, const Path& path,
                  const OnnxOptions& options) {
  const Names inputs = resolve_names("input", options.inputs, examples.size());
  const Program program = trace(pass, examples, resolve_batch_axes(examples, inputs, options.batch_axes), state);
  const Names outputs = resolve_names("output", options.outputs, program.outputs.size());

  Graph graph;
  for (const Name& name : inputs) graph.reserve_name(name);
  for (const Name& name : outputs) graph.reserve_name(name);
  for (const Node& node : program.nodes) {
    if (!node.name.empty()) graph.reserve_name(node.name);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) graph.add_input(inputs[i], program.nodes[i]);

  const std::vector<bool> is_live = find_live_nodes(program);
  Names values = inputs;
  values.resize(program.nodes.size());
  for (std::size_t index = inputs.size(); index < values.size(); ++index) {
    if (!is_live[index]) continue;
    const Node& node = program.nodes[index];
    Names arguments;
    for (const int input : node.inputs) arguments.push_back(input == absent_input ? "" : values[input]);
    values[index] = node.values.defined() ? graph.add_constant(node.values, node.name)
                                          : convert_node(graph, program, node, arguments);
  }
  for (std::size_t i = 0; i < outputs.size(); ++i)
    graph.add_output(outputs[i], program.nodes[program.outputs[i]], values[program.outputs[i]]);
  graph.write(path);
}

#else

void export_model(const StateDict&, const OnnxPass&, const Tensors&, const Path&, const OnnxOptions&) {
  fail("this build of luge has no ONNX export: install protozero, and configure it with -Donnx=enabled");
}

#endif

}  // namespace
}  // namespace io::onnx

void export_onnx(const nn::Module& model, const OnnxPass& pass, const Tensors& examples, const Path& path,
                 const OnnxOptions& options) {
  try {
    require(pass != nullptr, "pass is an empty function");
    if (io::is_saved_by_skipped_stage(path)) return;
    io::require_no_new_non_finite(path, model.parameters());
    io::onnx::export_model(model.state_dict(), pass, examples, path, options);
  } catch (const Error& error) {
    fail("export_onnx: {}", error.what());
  }
}

void export_onnx(const nn::Layer& model, const Tensor& example, const Path& path, const OnnxOptions& options) {
  export_onnx(model, [&](const Tensors& inputs) { return Tensors{model(inputs[0])}; }, {example}, path, options);
}

void export_onnx(const OnnxPass& pass, const Tensors& examples, const Path& path, const OnnxOptions& options) {
  export_onnx(nn::Module{}, pass, examples, path, options);
}

}  // namespace luge

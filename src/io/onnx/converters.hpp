// Converts traced ops to ONNX nodes.
#pragma once

#include "io/onnx/graph.hpp"

namespace luge::io::onnx {

bool has_converter(std::string_view op);

/// Adds the ONNX nodes that compute `node` from the values named `inputs`, and returns the name of the result.
Name convert_node(Graph& graph, const Program& program, const Node& node, const Names& inputs);

}  // namespace luge::io::onnx

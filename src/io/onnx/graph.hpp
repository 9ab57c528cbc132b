// Builds and serializes an ONNX graph.
#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "io/onnx/program.hpp"

namespace luge::io::onnx {

/// The name of a value in the graph. An empty name denotes an omitted optional input.
using Name = std::string;
using Names = std::vector<Name>;
using Integers = std::vector<Index>;

struct NodeAttribute {
  const char* name;
  std::variant<Index, float, std::string, Integers, std::vector<std::string>> value;
};
using NodeAttributes = std::vector<NodeAttribute>;

class Graph {
 public:
  /// Reserves the name of an input, an output or a parameter. Call it before adding any node.
  void reserve_name(const Name& name);

  void add_input(const Name& name, const Node& node);
  void add_output(const Name& name, const Node& node, const Name& value);
  /// `values` must be row-major. Small unnamed constants are deduplicated.
  Name add_constant(const Tensor& values, Name name = {});

  Name add_node(const char* op, const Names& inputs, const NodeAttributes& attributes = {});
  Names add_multi_output_node(const char* op, const Names& inputs, const NodeAttributes& attributes, int output_count);

  Name add_cast(const Name& x, DType dtype);
  /// Separate from add_cast, because DType has no int32.
  Name add_cast_to_int32(const Name& x);
  Name add_integers(const Integers& values);
  Name add_scalar(AffineExpression expression, DType dtype);
  /// Returns an int64 vector of the values of `expressions`.
  Name add_sizes(const AffineExpressions& expressions);

  void write(const Path& path) const;

 private:
  Name make_unique_name(std::string_view prefix);
  void write_node(const char* op, const Names& inputs, const NodeAttributes& attributes, const Names& outputs);
  /// Returns the batch size as an int64 scalar.
  Name get_batch_size();

  std::string fields_;  // the serialized GraphProto, except for its initializers
  std::vector<std::pair<Name, Tensor>> initializers_;
  std::map<std::string, Name> small_constants_;
  std::set<Name> names_;
  Name batched_input_, batch_size_;
  Index batch_axis_ = 0;
};

}  // namespace luge::io::onnx

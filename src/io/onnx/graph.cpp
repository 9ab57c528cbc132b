#include "io/onnx/graph.hpp"

#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <deque>

#include <luge/ops/creation.hpp>

#include "autograd/tensor_internal.hpp"

namespace luge::io::onnx {
namespace {

using protozero::pbf_writer;

constexpr Index opset = 17, ir_version = 8;

// The field numbers in onnx.proto.
enum Field : protozero::pbf_tag_type {
  model_ir_version = 1,
  model_producer_name = 2,
  model_graph = 7,
  model_opset_import = 8,
  opset_version = 2,
  graph_node = 1,
  graph_name = 2,
  graph_initializer = 5,
  graph_input = 11,
  graph_output = 12,
  node_input = 1,
  node_output = 2,
  node_name = 3,
  node_op_type = 4,
  node_attribute = 5,
  attribute_name = 1,
  attribute_float = 2,
  attribute_int = 3,
  attribute_string = 4,
  attribute_ints = 8,
  attribute_strings = 9,
  attribute_type = 20,
  tensor_dims = 1,
  tensor_data_type = 2,
  tensor_name = 8,
  tensor_raw_data = 9,
  value_name = 1,
  value_type = 2,
  type_tensor = 1,
  type_element = 1,
  type_shape = 2,
  shape_dim = 1,
  dim_value = 1,
  dim_param = 2,
};

constexpr Index int32_code = 6;
Index get_type_code(DType dtype) { return std::array{1, 11, 7, 2, 9}[static_cast<int>(dtype)]; }

// A nested writer would drop an empty message, and a scalar's shape is one.
std::string serialize_message(FunctionRef<void(pbf_writer&)> fill) {
  std::string bytes;
  pbf_writer writer(bytes);
  fill(writer);
  return bytes;
}

// Returns the tag and length of a field, so that its payload can be written without a copy.
std::string serialize_field_header(Field field, std::size_t length) {
  std::string header;
  protozero::add_varint_to_buffer(&header,
                                  field << 3U | static_cast<unsigned>(protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&header, length);
  return header;
}

void write_attribute_value(pbf_writer& out, Index value) { out.add_int64(attribute_int, value); }
void write_attribute_value(pbf_writer& out, float value) { out.add_float(attribute_float, value); }
void write_attribute_value(pbf_writer& out, const std::string& value) { out.add_string(attribute_string, value); }
void write_attribute_value(pbf_writer& out, const Integers& values) {
  for (const Index value : values) out.add_int64(attribute_ints, value);
}
void write_attribute_value(pbf_writer& out, const std::vector<std::string>& values) {
  for (const std::string& value : values) out.add_string(attribute_strings, value);
}

std::string serialize_attribute(const NodeAttribute& attribute) {
  return serialize_message([&](pbf_writer& out) {
    out.add_string(attribute_name, attribute.name);
    std::visit([&](const auto& value) { write_attribute_value(out, value); }, attribute.value);
    out.add_enum(attribute_type, std::array{2, 1, 3, 7, 8}[attribute.value.index()]);
  });
}

std::string serialize_dimension(AffineExpression size) {
  return serialize_message([&](pbf_writer& out) {
    if (size.is_constant()) return out.add_int64(dim_value, static_cast<Index>(size.offset));
    out.add_string(dim_param,
                   fmt::format("{}batch{}", size.coefficient == 1 ? "" : fmt::format("{}*", size.coefficient),
                               size.offset == 0 ? "" : fmt::format("{:+}", size.offset)));
  });
}

std::string serialize_value_info(const Name& name, const Node& node) {
  return serialize_message([&](pbf_writer& out) {
    out.add_string(value_name, name);
    pbf_writer type(out, value_type);
    pbf_writer tensor(type, type_tensor);
    tensor.add_int64(type_element, get_type_code(node.dtype));
    tensor.add_message(type_shape, serialize_message([&](pbf_writer& shape) {
                         for (const AffineExpression size : node.shape)
                           shape.add_message(shape_dim, serialize_dimension(size));
                       }));
  });
}

}  // namespace

void Graph::reserve_name(const Name& name) {
  require(!name.empty(), "an input, an output or a parameter has an empty name");
  require(names_.insert(name).second, "\"{}\" is a duplicate name among the inputs, outputs and parameters", name);
}

Name Graph::make_unique_name(std::string_view prefix) {
  for (std::size_t suffix = names_.size();; ++suffix) {
    if (const auto [name, added] = names_.insert(fmt::format("{}_{}", prefix, suffix)); added) return *name;
  }
}

void Graph::add_input(const Name& name, const Node& node) {
  pbf_writer(fields_).add_message(graph_input, serialize_value_info(name, node));
  const auto axis = std::ranges::find_if_not(node.shape, &AffineExpression::is_constant);
  if (axis == node.shape.end() || !batched_input_.empty()) return;
  batched_input_ = name;
  batch_axis_ = axis - node.shape.begin();
}

void Graph::add_output(const Name& name, const Node& node, const Name& value) {
  write_node("Identity", {value}, {}, {name});
  pbf_writer(fields_).add_message(graph_output, serialize_value_info(name, node));
}

Name Graph::add_constant(const Tensor& values, Name name) {
  if (name.empty() && values.numel() <= max_rank) {
    Name& cached =
        small_constants_[fmt::format("{}{}{}", values.dtype(), values.shape(), internal::get_byte_view(values))];
    return cached.empty() ? cached = add_constant(values, make_unique_name("constant")) : cached;
  }
  return initializers_.emplace_back(name.empty() ? make_unique_name("constant") : std::move(name), values).first;
}

void Graph::write_node(const char* op, const Names& inputs, const NodeAttributes& attributes, const Names& outputs) {
  pbf_writer(fields_).add_message(graph_node, serialize_message([&](pbf_writer& out) {
                                    for (const Name& name : inputs) out.add_string(node_input, name);
                                    for (const Name& name : outputs) out.add_string(node_output, name);
                                    out.add_string(node_name, outputs[0]);
                                    out.add_string(node_op_type, op);
                                    for (const NodeAttribute& attribute : attributes)
                                      out.add_message(node_attribute, serialize_attribute(attribute));
                                  }));
}

Names Graph::add_multi_output_node(const char* op, const Names& inputs, const NodeAttributes& attributes,
                                   int output_count) {
  Names names(output_count);
  for (Name& name : names) name = make_unique_name(op);
  write_node(op, inputs, attributes, names);
  return names;
}

Name Graph::add_node(const char* op, const Names& inputs, const NodeAttributes& attributes) {
  return add_multi_output_node(op, inputs, attributes, 1)[0];
}

Name Graph::add_cast(const Name& x, DType dtype) { return add_node("Cast", {x}, {{"to", get_type_code(dtype)}}); }

Name Graph::add_cast_to_int32(const Name& x) { return add_node("Cast", {x}, {{"to", int32_code}}); }

Name Graph::add_integers(const Integers& values) { return add_constant(tensor({values.size()}, values)); }

Name Graph::get_batch_size() {
  if (batch_size_.empty())
    batch_size_ =
        add_node("Gather", {add_node("Shape", {batched_input_}), add_constant(tensor<Index>({}, {batch_axis_}))});
  return batch_size_;
}

Name Graph::add_scalar(AffineExpression expression, DType dtype) {
  if (expression.is_constant()) return add_constant(full({}, expression.offset, dtype));
  if (expression == AffineExpression{0, 1}) return dtype == i64 ? get_batch_size() : add_cast(get_batch_size(), dtype);
  const Name scaled = add_node("Mul", {add_cast(get_batch_size(), f64), add_scalar({expression.coefficient}, f64)});
  return add_cast(add_node("Add", {scaled, add_scalar({expression.offset}, f64)}), dtype);
}

Name Graph::add_sizes(const AffineExpressions& expressions) {
  if (std::ranges::all_of(expressions, &AffineExpression::is_constant)) {
    Integers values;
    for (const AffineExpression expression : expressions) values.push_back(static_cast<Index>(expression.offset));
    return add_integers(values);
  }
  Names parts;
  for (const AffineExpression expression : expressions)
    parts.push_back(expression.is_constant() ? add_sizes({expression})
                                             : add_node("Unsqueeze", {add_scalar(expression, i64), add_integers({0})}));
  return add_node("Concat", parts, {{"axis", 0}});
}

void Graph::write(const Path& path) const {
  const std::string name = serialize_message([](pbf_writer& out) { out.add_string(graph_name, "model"); });
  std::vector<std::string_view> chunks{{}, name, fields_};  // chunks[0] is the header, which needs the total size
  const auto get_total_size = [&] {
    std::size_t total = 0;
    for (const std::string_view chunk : chunks) total += chunk.size();
    return total;
  };
  std::deque<std::string> headers;
  for (const auto& initializer : initializers_) {
    const std::string_view elements = internal::get_byte_view(initializer.second);
    const std::string header = serialize_message([&](pbf_writer& out) {
                                 for (const Index size : initializer.second.shape()) out.add_int64(tensor_dims, size);
                                 out.add_int64(tensor_data_type, get_type_code(initializer.second.dtype()));
                                 out.add_string(tensor_name, initializer.first);
                               }) +
                               serialize_field_header(tensor_raw_data, elements.size());
    chunks.emplace_back(
        headers.emplace_back(serialize_field_header(graph_initializer, header.size() + elements.size()) + header));
    chunks.push_back(elements);
  }
  const std::string header = serialize_message([](pbf_writer& out) {
                               out.add_int64(model_ir_version, ir_version);
                               out.add_string(model_producer_name, "luge");
                               pbf_writer(out, model_opset_import).add_int64(opset_version, opset);
                             }) +
                             serialize_field_header(model_graph, get_total_size());
  chunks[0] = header;
  require(get_total_size() <= max_file_bytes, file_too_large_message);
  write_file(path, chunks);
}

}  // namespace luge::io::onnx

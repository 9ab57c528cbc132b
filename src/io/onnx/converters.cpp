// A converter reads a node's inputs and attributes in the order in which its op in src/ops passes them to `trace_op`.
#include "io/onnx/converters.hpp"

#include <algorithm>
#include <numbers>

namespace luge::io::onnx {
namespace {

// The node being converted, and the graph that receives the ONNX nodes. The call operator adds one.
struct ConversionContext {
  Graph& graph;
  const Program& program;
  const Node& node;
  const Names& input_names;

  Name operator()(const char* op, const Names& inputs, const NodeAttributes& attributes = {}) const {
    return graph.add_node(op, inputs, attributes);
  }

  const Node& get_input(int index) const { return program.nodes[node.inputs[index]]; }
  Index get_input_rank() const { return std::ssize(get_input(0).shape); }
  AffineExpression get_attribute(int index) const { return node.attributes[index][0]; }

  double require_constant(AffineExpression expression) const {
    require(expression.is_constant(),
            "the op \"{}\" cannot be exported with an attribute or a size that depends on the batch size", node.op);
    return expression.offset;
  }
  Index require_integer(AffineExpression expression) const { return static_cast<Index>(require_constant(expression)); }
  float get_float(int index) const { return static_cast<float>(require_constant(get_attribute(index))); }
  Index get_integer(int index) const { return require_integer(get_attribute(index)); }
  Integers get_integers(int index) const {
    Integers values;
    for (const AffineExpression expression : node.attributes[index]) values.push_back(require_integer(expression));
    return values;
  }

  /// The next three functions use the result's dtype.
  Name add_scalar(double value) const { return graph.add_scalar({value}, node.dtype); }
  Name add_full(AffineExpression value, const AffineExpressions& shape) const {
    const Name element = graph.add_scalar(value, node.dtype);
    return shape.empty() ? element : graph.add_node("Expand", {element, graph.add_sizes(shape)});
  }
  Name get_input_or_full(int index, double value, const AffineExpressions& shape) const {
    return input_names[index].empty() ? add_full({value}, shape) : input_names[index];
  }

  Name cast_first_input(DType dtype) const {
    return get_input(0).dtype == dtype ? input_names[0] : graph.add_cast(input_names[0], dtype);
  }
  Name add_unsqueeze(const Name& x, const Integers& axes) const {
    return graph.add_node("Unsqueeze", {x, graph.add_integers(axes)});
  }
  Name add_range(AffineExpression count, DType dtype) const {
    return graph.add_node("Range",
                          {graph.add_scalar({0}, dtype), graph.add_scalar(count, dtype), graph.add_scalar({1}, dtype)});
  }
};

// Runtimes optimize a constant shape better, so a single dynamic size is written as -1.
Name add_reshape(const ConversionContext& ctx, const Name& x, AffineExpressions shape) {
  const bool is_empty = std::ranges::contains(shape, AffineExpression{0});
  const bool has_one_dynamic_size =
      std::ranges::count_if(shape, &AffineExpression::is_constant) + 1 == std::ssize(shape);
  if (has_one_dynamic_size && !is_empty) *std::ranges::find_if_not(shape, &AffineExpression::is_constant) = {-1};
  const bool may_be_zero = std::ranges::any_of(shape, [](AffineExpression size) { return size.evaluate(1) == 0; });
  return ctx("Reshape", {x, ctx.graph.add_sizes(shape)},
             may_be_zero ? NodeAttributes{{"allowzero", 1}} : NodeAttributes{});
}

// e^x - 1 = tanh(x / 2) * (e^x + 1), which avoids cancellation near 0.
Name convert_expm1(const ConversionContext& ctx) {
  return ctx("Mul", {ctx("Tanh", {ctx("Mul", {ctx.input_names[0], ctx.add_scalar(0.5)})}),
                     ctx("Add", {ctx("Exp", ctx.input_names), ctx.add_scalar(1)})});
}

Name convert_gelu(const ConversionContext& ctx) {
  const Name erf = ctx("Erf", {ctx("Div", {ctx.input_names[0], ctx.add_scalar(std::numbers::sqrt2)})});
  return ctx("Mul", {ctx("Mul", {ctx.input_names[0], ctx("Add", {erf, ctx.add_scalar(1)})}), ctx.add_scalar(0.5)});
}

Name add_one_hot(const ConversionContext& ctx, const Name& labels) {
  return ctx.graph.add_cast(ctx("Equal", {ctx.add_unsqueeze(labels, {-1}), ctx.add_range(ctx.get_attribute(0), i64)}),
                            ctx.node.dtype);
}

Name add_progression(const ConversionContext& ctx, const Name& indices, const Name& increment) {
  return ctx("Add", {ctx("Mul", {indices, increment}), ctx.graph.add_scalar(ctx.get_attribute(1), f64)});
}

Name convert_arange(const ConversionContext& ctx) {
  return ctx.graph.add_cast(
      add_progression(ctx, ctx.add_range(ctx.get_attribute(0), f64), ctx.graph.add_scalar(ctx.get_attribute(2), f64)),
      ctx.node.dtype);
}

Name convert_linspace(const ConversionContext& ctx) {
  const AffineExpression count = ctx.get_attribute(0);
  const Name indices = ctx.add_range(count, f64), stop = ctx.graph.add_scalar(ctx.get_attribute(2), f64);
  const Name interval_count =
      ctx("Max", {ctx.graph.add_scalar({count.offset - 1, count.coefficient}, f64), ctx.graph.add_scalar({1}, f64)});
  const Name values = add_progression(
      ctx, indices, ctx("Div", {ctx("Sub", {stop, ctx.graph.add_scalar(ctx.get_attribute(1), f64)}), interval_count}));
  return ctx.graph.add_cast(ctx("Where", {ctx("Less", {indices, interval_count}), values, stop}), ctx.node.dtype);
}

// Returns non-negative axes in ascending order.
Integers get_reduced_axes(const ConversionContext& ctx) {
  const Integers requested = ctx.get_integers(0);
  Integers axes;
  for (Index axis = 0; axis < ctx.get_input_rank(); ++axis) {
    if (requested.empty() ||
        std::ranges::count(requested, axis) + std::ranges::count(requested, axis - ctx.get_input_rank()) > 0)
      axes.push_back(axis);
  }
  return axes;
}

Name add_reduction(const ConversionContext& ctx, const char* op, const Name& x, const Integers& axes, Index keepdim) {
  if (axes.empty()) return x;
  if (op == std::string_view("ReduceSum")) return ctx(op, {x, ctx.graph.add_integers(axes)}, {{"keepdims", keepdim}});
  return ctx(op, {x}, {{"axes", axes}, {"keepdims", keepdim}});
}

Name convert_reduction(const ConversionContext& ctx, const char* op) {
  return add_reduction(ctx, op, ctx.cast_first_input(ctx.node.dtype), get_reduced_axes(ctx), ctx.get_integer(1));
}

Name convert_sum_to(const ConversionContext& ctx) {
  const AffineExpressions &input_shape = ctx.get_input(0).shape, &output_shape = ctx.node.shape;
  const Index leading_axis_count = ctx.get_input_rank() - std::ssize(output_shape);
  Integers axes;
  for (Index axis = 0; axis < ctx.get_input_rank(); ++axis) {
    if (axis < leading_axis_count || output_shape[axis - leading_axis_count] != input_shape[axis]) axes.push_back(axis);
  }
  return add_reshape(ctx, add_reduction(ctx, "ReduceSum", ctx.cast_first_input(ctx.node.dtype), axes, 1), output_shape);
}

// ArgMax and ArgMin take one axis, so multiple axes are flattened into one first.
Name convert_arg_reduction(const ConversionContext& ctx, const char* op) {
  const Name x = ctx.cast_first_input(is_floating(ctx.get_input(0).dtype) ? ctx.get_input(0).dtype : i64);
  const Integers axes = get_reduced_axes(ctx);
  if (axes.size() == 1) return ctx(op, {x}, {{"axis", axes[0]}, {"keepdims", ctx.get_integer(1)}});
  if (axes.empty()) return ctx.add_scalar(0);
  Integers order = axes;
  for (Index axis = 0; axis < ctx.get_input_rank(); ++axis) {
    if (!std::ranges::contains(axes, axis)) order.push_back(axis);
  }
  const Name columns = ctx("Flatten", {ctx("Transpose", {x}, {{"perm", order}})}, {{"axis", std::ssize(axes)}});
  return add_reshape(ctx, ctx(op, {columns}, {{"axis", 0}}), ctx.node.shape);
}

// A negative index is an error in luge, but ONNX counts it from the end. A runtime does reject one that is too large.
Name convert_gather(const ConversionContext& ctx, const char* op) {
  const Name is_negative = ctx("Less", {ctx.input_names[1], ctx.graph.add_scalar({0}, i64)});
  const Name index = ctx("Where", {is_negative, ctx.graph.add_scalar({0x1p52}, i64), ctx.input_names[1]});
  return ctx(op, {ctx.input_names[0], index}, {{"axis", ctx.get_integer(0)}});
}

Name convert_linear(const ConversionContext& ctx) {
  if (ctx.get_input_rank() == 2) return ctx("Gemm", ctx.input_names, {{"transB", 1}});
  const Name result = ctx("MatMul", {ctx.input_names[0], ctx("Transpose", {ctx.input_names[1]})});
  return ctx.input_names[2].empty() ? result : ctx("Add", {result, ctx.input_names[2]});
}

// Returns the height and width of an image or a kernel. The window count is not affine in them, so they must not depend
// on the batch size.
Integers get_spatial_size(const ConversionContext& ctx, int input) {
  return {ctx.require_integer(ctx.get_input(input).shape[2]), ctx.require_integer(ctx.get_input(input).shape[3])};
}

NodeAttributes make_window_attributes(const ConversionContext& ctx, Integers kernel, Integers stride,
                                      const Integers& padding) {
  get_spatial_size(ctx, 0);
  return {{"kernel_shape", std::move(kernel)},
          {"strides", std::move(stride)},
          {"pads", Integers{padding[0], padding[1], padding[0], padding[1]}}};
}

Name convert_conv(const ConversionContext& ctx, bool transposed) {
  NodeAttributes attributes =
      make_window_attributes(ctx, get_spatial_size(ctx, 1), ctx.get_integers(0), ctx.get_integers(1));
  attributes.insert(attributes.end(), {{"dilations", ctx.get_integers(2)}, {"group", ctx.get_integer(3)}});
  if (transposed) attributes.push_back({"output_padding", ctx.get_integers(4)});
  return ctx(transposed ? "ConvTranspose" : "Conv", ctx.input_names, attributes);
}

Name add_pool(const ConversionContext& ctx, bool average, NodeAttributes attributes) {
  if (average) attributes.push_back({"count_include_pad", 1});
  return ctx(average ? "AveragePool" : "MaxPool", ctx.input_names, attributes);
}

Name convert_pool(const ConversionContext& ctx, bool average) {
  return add_pool(ctx, average,
                  make_window_attributes(ctx, ctx.get_integers(0), ctx.get_integers(1), ctx.get_integers(2)));
}

// ONNX has no windows of unequal size, so these are reduced individually: first the rows, then the columns.
Name convert_adaptive_pool(const ConversionContext& ctx, bool average) {
  const Integers input_size = get_spatial_size(ctx, 0), output_size = ctx.get_integers(0),
                 kernel{input_size[0] / output_size[0], input_size[1] / output_size[1]};
  if (output_size == Integers{1, 1}) return ctx(average ? "GlobalAveragePool" : "GlobalMaxPool", ctx.input_names);
  if (input_size[0] % output_size[0] == 0 && input_size[1] % output_size[1] == 0)
    return add_pool(ctx, average, make_window_attributes(ctx, kernel, kernel, {0, 0}));
  Name x = ctx.input_names[0];
  for (const Index axis : {2, 3}) {
    const Index size = input_size[axis - 2], count = output_size[axis - 2];
    Names parts;
    for (Index i = 0; i < count; ++i) {
      const Name window =
          ctx("Slice", {x, ctx.graph.add_integers({i * size / count}),
                        ctx.graph.add_integers({ceil_div((i + 1) * size, count)}), ctx.graph.add_integers({axis})});
      parts.push_back(add_reduction(ctx, average ? "ReduceMean" : "ReduceMax", window, {axis}, 1));
    }
    x = ctx("Concat", parts, {{"axis", axis}});
  }
  return x;
}

Name convert_batch_norm(const ConversionContext& ctx) {
  const AffineExpressions& channels = ctx.get_input(3).shape;
  return ctx("BatchNormalization",
             {ctx.input_names[0], ctx.get_input_or_full(1, 1, channels), ctx.get_input_or_full(2, 0, channels),
              ctx.input_names[3], ctx.input_names[4]},
             {{"epsilon", ctx.get_float(0)}});
}

Name convert_layer_norm(const ConversionContext& ctx) {
  const AffineExpressions& shape = ctx.node.attributes[0];
  return ctx("LayerNormalization",
             {ctx.input_names[0], ctx.get_input_or_full(1, 1, shape), ctx.get_input_or_full(2, 0, shape)},
             {{"axis", -std::ssize(shape)}, {"epsilon", ctx.get_float(1)}});
}

// `gates` lists luge's gate indices in ONNX order. ONNX also uses a time-major layout.
Name convert_recurrent(const ConversionContext& ctx, const char* op, const Integers& gates, NodeAttributes attributes) {
  enum Argument : std::uint8_t { x, input_weight, hidden_weight, input_bias, hidden_bias, lengths, h, c };
  const Index size = ctx.require_integer(ctx.node.shape[2]);
  Integers rows;
  for (const Index gate : gates) {
    for (Index i = 0; i < size; ++i) rows.push_back(gate * size + i);
  }
  const Name order = ctx.graph.add_integers(rows);
  const auto add_direction_axis = [&](const Name& value) {
    return value.empty() ? value : ctx.add_unsqueeze(value, {0});
  };
  const auto reorder_gates = [&](Argument weight) {
    return add_direction_axis(ctx("Gather", {ctx.input_names[weight], order}));
  };
  const NodeAttributes swap_batch_and_time{{"perm", Integers{1, 0, 2}}};
  const bool is_lstm = gates.size() == 4, has_lengths = !ctx.input_names[lengths].empty();
  Names inputs{ctx("Transpose", {ctx.input_names[x]}, swap_batch_and_time),
               reorder_gates(input_weight),
               reorder_gates(hidden_weight),
               ctx.input_names[input_bias].empty()
                   ? ""
                   : ctx("Concat", {reorder_gates(input_bias), reorder_gates(hidden_bias)}, {{"axis", 1}}),
               has_lengths ? ctx.graph.add_cast_to_int32(ctx.input_names[lengths]) : "",
               add_direction_axis(ctx.input_names[h])};
  if (is_lstm) inputs.push_back(add_direction_axis(ctx.input_names[c]));
  attributes.insert(attributes.end(),
                    {{"hidden_size", size}, {"direction", ctx.get_integer(0) != 0 ? "reverse" : "forward"}});
  Names results = ctx.graph.add_multi_output_node(op, inputs, attributes, is_lstm ? 3 : 2);
  results[0] = ctx("Squeeze", {results[0], ctx.graph.add_integers({1})});
  for (std::size_t state = 1; has_lengths && state < results.size(); ++state) {  // length 0 keeps its state
    const Name is_empty_sequence =
        ctx.add_unsqueeze(ctx("Equal", {ctx.input_names[lengths], ctx.graph.add_scalar({0}, i64)}), {1});
    results[state] = ctx(
        "Where", {is_empty_sequence, ctx.get_input_or_full(h + static_cast<int>(state) - 1, 0, {}), results[state]});
  }
  return ctx("Transpose", {ctx("Concat", {results[0], results[1], results.back()}, {{"axis", 0}})},
             swap_batch_and_time);
}

// Ops that map to one ONNX node with the same inputs. `greater` and `greater_equal` trace theirs swapped.
const std::map<std::string_view, const char*> direct_mappings{{"add", "Add"},
                                                              {"sub", "Sub"},
                                                              {"mul", "Mul"},
                                                              {"div", "Div"},
                                                              {"minimum", "Min"},
                                                              {"maximum", "Max"},
                                                              {"equal", "Equal"},
                                                              {"less", "Less"},
                                                              {"less_equal", "LessOrEqual"},
                                                              {"greater", "Less"},
                                                              {"greater_equal", "LessOrEqual"},
                                                              {"and", "And"},
                                                              {"or", "Or"},
                                                              {"not", "Not"},
                                                              {"where", "Where"},
                                                              {"sqrt", "Sqrt"},
                                                              {"exp", "Exp"},
                                                              {"log", "Log"},
                                                              {"sin", "Sin"},
                                                              {"cos", "Cos"},
                                                              {"abs", "Abs"},
                                                              {"sign", "Sign"},
                                                              {"relu", "Relu"},
                                                              {"tanh", "Tanh"},
                                                              {"sigmoid", "Sigmoid"},
                                                              {"softplus", "Softplus"},
                                                              {"matmul", "MatMul"},
                                                              {"clone", "Identity"},
                                                              {"contiguous", "Identity"}};

// Ops that map to one ONNX node whose only attribute is an axis.
const std::map<std::string_view, const char*> axis_mappings{
    {"softmax", "Softmax"}, {"log_softmax", "LogSoftmax"}, {"cat", "Concat"}};

using Context = const ConversionContext&;
const std::map<std::string_view, Name (*)(const ConversionContext&)> converters{
    {"not_equal", [](Context ctx) { return ctx("Not", {ctx("Equal", ctx.input_names)}); }},
    {"pow",
     [](Context ctx) {
       return ctx("Pow",
                  {ctx.cast_first_input(ctx.node.dtype), ctx.get_input(1).dtype == ctx.node.dtype
                                                             ? ctx.input_names[1]
                                                             : ctx.graph.add_cast(ctx.input_names[1], ctx.node.dtype)});
     }},
    {"square", [](Context ctx) { return ctx("Mul", {ctx.input_names[0], ctx.input_names[0]}); }},
    {"expm1", convert_expm1},
    {"clamp",
     [](Context ctx) {
       return ctx("Clip",
                  {ctx.input_names[0], ctx.add_full(ctx.get_attribute(0), {}), ctx.add_full(ctx.get_attribute(1), {})});
     }},
    {"gelu", convert_gelu},
    {"silu", [](Context ctx) { return ctx("Mul", {ctx.input_names[0], ctx("Sigmoid", ctx.input_names)}); }},
    {"elu", [](Context ctx) { return ctx("Elu", ctx.input_names, {{"alpha", ctx.get_float(0)}}); }},
    {"leaky_relu", [](Context ctx) { return ctx("LeakyRelu", ctx.input_names, {{"alpha", ctx.get_float(0)}}); }},
    {"full", [](Context ctx) { return ctx.add_full(ctx.get_attribute(1), ctx.node.shape); }},
    {"eye", [](Context ctx) { return add_one_hot(ctx, ctx.add_range(ctx.get_attribute(0), i64)); }},
    {"one_hot", [](Context ctx) { return add_one_hot(ctx, ctx.input_names[0]); }},
    {"arange", convert_arange},
    {"linspace", convert_linspace},
    {"cast", [](Context ctx) { return ctx.cast_first_input(ctx.node.dtype); }},
    {"reshape",
     [](Context ctx) {
       return ctx.node.shape == ctx.get_input(0).shape ? ctx.input_names[0]
                                                       : add_reshape(ctx, ctx.input_names[0], ctx.node.shape);
     }},
    {"permute",
     [](Context ctx) {
       return ctx.get_input_rank() == 0 ? ctx.input_names[0]
                                        : ctx("Transpose", ctx.input_names, {{"perm", ctx.get_integers(0)}});
     }},
    {"broadcast_to",
     [](Context ctx) { return ctx("Expand", {ctx.input_names[0], ctx.graph.add_sizes(ctx.node.shape)}); }},
    {"slice",
     [](Context ctx) {
       return ctx("Slice", {ctx.input_names[0], ctx.graph.add_sizes({ctx.get_attribute(1)}),
                            ctx.graph.add_sizes({ctx.get_attribute(2)}), ctx.graph.add_integers({ctx.get_integer(0)})});
     }},
    {"sum", [](Context ctx) { return convert_reduction(ctx, "ReduceSum"); }},
    {"mean", [](Context ctx) { return convert_reduction(ctx, "ReduceMean"); }},
    {"max", [](Context ctx) { return convert_reduction(ctx, "ReduceMax"); }},
    {"min", [](Context ctx) { return convert_reduction(ctx, "ReduceMin"); }},
    {"gather", [](Context ctx) { return convert_gather(ctx, "GatherElements"); }},
    {"index_select", [](Context ctx) { return convert_gather(ctx, "Gather"); }},
    {"sum_to", convert_sum_to},
    {"argmax", [](Context ctx) { return convert_arg_reduction(ctx, "ArgMax"); }},
    {"argmin", [](Context ctx) { return convert_arg_reduction(ctx, "ArgMin"); }},
    {"linear", convert_linear},
    {"conv1d", [](Context ctx) { return convert_conv(ctx, false); }},
    {"conv2d", [](Context ctx) { return convert_conv(ctx, false); }},
    {"conv_transpose2d", [](Context ctx) { return convert_conv(ctx, true); }},
    {"max_pool1d", [](Context ctx) { return convert_pool(ctx, false); }},
    {"max_pool2d", [](Context ctx) { return convert_pool(ctx, false); }},
    {"avg_pool1d", [](Context ctx) { return convert_pool(ctx, true); }},
    {"avg_pool2d", [](Context ctx) { return convert_pool(ctx, true); }},
    {"adaptive_max_pool2d", [](Context ctx) { return convert_adaptive_pool(ctx, false); }},
    {"adaptive_avg_pool2d", [](Context ctx) { return convert_adaptive_pool(ctx, true); }},
    {"batch_norm", convert_batch_norm},
    {"layer_norm", convert_layer_norm},
    {"rnn_tanh", [](Context ctx) { return convert_recurrent(ctx, "RNN", {0}, {{"activations", Names{"Tanh"}}}); }},
    {"rnn_relu", [](Context ctx) { return convert_recurrent(ctx, "RNN", {0}, {{"activations", Names{"Relu"}}}); }},
    {"gru", [](Context ctx) { return convert_recurrent(ctx, "GRU", {1, 0, 2}, {{"linear_before_reset", 1}}); }},
    {"lstm", [](Context ctx) { return convert_recurrent(ctx, "LSTM", {0, 3, 1, 2}, {}); }},
};

}  // namespace

bool has_converter(std::string_view op) {
  return direct_mappings.contains(op) || axis_mappings.contains(op) || converters.contains(op);
}

Name convert_node(Graph& graph, const Program& program, const Node& node, const Names& inputs) {
  const ConversionContext context{graph, program, node, inputs};
  if (direct_mappings.contains(node.op)) return context(direct_mappings.at(node.op), inputs);
  if (axis_mappings.contains(node.op))
    return context(axis_mappings.at(node.op), inputs, {{"axis", context.get_integer(0)}});
  return converters.at(node.op)(context);
}

}  // namespace luge::io::onnx

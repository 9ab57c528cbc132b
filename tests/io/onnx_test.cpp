#include "support/support.hpp"

#ifdef LUGE_HAS_ONNX

#include <protozero/pbf_reader.hpp>

#include <algorithm>
#include <cmath>
#include <future>
#include <map>
#include <set>

#include "io/onnx_cases.hpp"

namespace {

using Strings = std::vector<std::string>;
using Function = std::function<Tensor(const Tensor&)>;

// Returns the fields of `message` at `path`, a sequence of nested field numbers from onnx.proto. Integers become text.
Strings get_fields(const std::string& message, std::initializer_list<protozero::pbf_tag_type> path) {
  Strings found{message};
  for (const protozero::pbf_tag_type tag : path) {
    for (const std::string& outer : std::exchange(found, {})) {
      for (protozero::pbf_reader reader(outer); reader.next(tag);) {
        const bool is_integer = reader.wire_type() == protozero::pbf_wire_type::varint;
        found.push_back(is_integer ? std::to_string(reader.get_int64()) : reader.get_string());
      }
    }
  }
  return found;
}

struct OnnxFile {
  explicit OnnxFile(FunctionRef<void(const Path&)> write) {
    const TemporaryDirectory directory;
    write(directory / "model.onnx");
    bytes = io::read_file(directory / "model.onnx");
    graph = get_fields(bytes, {7}).at(0);
  }

  Strings get_op_types() const { return get_fields(graph, {1, 4}); }
  Strings get_initializer_names() const { return get_fields(graph, {5, 8}); }

  /// Describes each graph input or output as "name element-type [sizes]".
  Strings describe_values(protozero::pbf_tag_type tag) const {
    Strings descriptions;
    for (const std::string& value_info : get_fields(graph, {tag})) {
      std::string sizes;
      for (const std::string& size : get_fields(get_fields(value_info, {2, 1, 2}).at(0), {1}))
        sizes += (sizes.empty() ? "" : " ") + get_fields(size, {get_fields(size, {1}).empty() ? 2U : 1U}).at(0);
      descriptions.push_back(
          fmt::format("{} {} [{}]", get_fields(value_info, {1}).at(0), get_fields(value_info, {2, 1, 1}).at(0), sizes));
    }
    return descriptions;
  }
  Strings describe_inputs() const { return describe_values(11); }
  Strings describe_outputs() const { return describe_values(12); }

  std::string bytes, graph;
};

OnnxFile export_model(const nn::Layer& model, const Tensor& example = ones({1, 3}), const OnnxOptions& options = {}) {
  return OnnxFile([&](const Path& path) { export_onnx(model, example, path, options); });
}

OnnxFile export_model(const Function& function) { return export_model(nn::Lambda{function}); }

}  // namespace

TEST_CASE("export_onnx: every model, layer and op yields a topologically sorted graph in SSA form") {
  for (const OnnxCase& entry : make_onnx_cases()) {
    INFO(entry.name);
    const OnnxFile file([&](const Path& path) { entry.export_to(path); });
    std::set<std::string> defined{""};
    const auto define = [&](const std::string& name) { return defined.insert(name).second; };
    const auto is_defined = [&](const std::string& name) { return defined.contains(name); };
    CHECK(std::ranges::all_of(file.get_initializer_names(), define));
    CHECK(std::ranges::all_of(get_fields(file.graph, {11, 1}), define));
    CHECK(std::ranges::all_of(get_fields(file.graph, {1}), [&](const std::string& node) {
      return std::ranges::all_of(get_fields(node, {1}), is_defined) &&
             std::ranges::all_of(get_fields(node, {2}), define);
    }));
    CHECK(std::ranges::all_of(get_fields(file.graph, {12, 1}), is_defined));
    for (const auto& [name, value] : entry.model->parameters()) CHECK_MESSAGE(is_defined(name), name);
  }
}

TEST_CASE("export_onnx: exports in evaluation mode, deterministically, and leaves the model unchanged") {
  const nn::Sequential model{
      nn::Conv2d{2, 3, {.kernel = 2}}, nn::BatchNorm2d{3}, nn::ReLU{}, nn::Flatten{}, nn::Dropout{}, nn::Linear{12, 5}};
  const StateDict before = take_snapshot(model);
  const OnnxFile file = export_model(model, randn({7, 2, 3, 3}));
  CHECK(get_fields(file.bytes, {8, 2}) == Strings{"17"});
  CHECK(file.get_op_types() == Strings{"Conv", "BatchNormalization", "Relu", "Reshape", "Gemm", "Identity"});
  CHECK(file.describe_inputs() == Strings{"input 1 [batch 2 3 3]"});
  CHECK(file.describe_outputs() == Strings{"output 1 [batch 5]"});
  CHECK(file.bytes == export_model(model, randn({1, 2, 3, 3})).bytes);
  CHECK(is_bitwise_equal(take_snapshot(model), before));
  CHECK(model.is_training());
  CHECK_FALSE(is_tracing());

  const Tensor weight = model.parameters()[0].value;  // which is not row-major
  REQUIRE(file.get_initializer_names()[0] == "0.weight");
  const std::vector<float> values = weight.to_vector<float>();
  CHECK(get_fields(file.graph, {5, 9})[0] ==
        std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
}

TEST_CASE("export_onnx: tied weights are exported once, and unused weights are omitted") {
  const auto shared = std::make_shared<nn::Linear>(3, 3);
  const nn::Sequential model{nn::Shared{shared}, nn::Shared{shared}, nn::Linear{3, 1}};
  const auto pass = [&](const Tensors& in) -> Tensors {
    model(in[0]);
    return {model[1](model[0](in[0]))};
  };
  CHECK(OnnxFile([&](const Path& path) { export_onnx(model, pass, {ones({1, 3})}, path); }).get_initializer_names() ==
        Strings{"0.weight", "0.bias"});
}

TEST_CASE("export_onnx: inputs and outputs have names, dtypes and symbolic batch dimensions") {
  const auto pass = [](const Tensors& in) -> Tensors { return {sum(in[0]), cat({in[1], in[1], in[2]}, 1) > 0}; };
  const Tensors examples{ones({5, 5}, f64), ones({2, 5}, i64), ones({2, 1}, i64)};
  const auto export_with = [&](const OnnxOptions& options) {
    return OnnxFile([&](const Path& path) { export_onnx(pass, examples, path, options); });
  };
  const std::vector<std::optional<Index>> axes{0, -1, std::nullopt};
  const OnnxFile file = export_with({.outputs = {"total", "mask"}, .batch_axes = axes});
  CHECK(file.describe_inputs() == Strings{"input_0 11 [batch 5]", "input_1 7 [2 batch]", "input_2 7 [2 1]"});
  CHECK(file.describe_outputs() == Strings{"total 11 []", "mask 9 [2 2*batch+1]"});

  CHECK_THROWS_ERROR(export_with({}), "export_onnx", "input_1", "2 samples", "batch_axes");
  CHECK_THROWS_ERROR(export_with({.batch_axes = {0}}), "expected 3 batch_axes, got 1");
  CHECK_THROWS_ERROR((export_with({.batch_axes = {0, 2, 0}})), "axis 2 is out of range");
  CHECK_THROWS_ERROR(export_with({.inputs = {"a"}}), "expected 3 input names, got 1");
  CHECK_THROWS_ERROR((export_with({.outputs = {"a", "input_0"}, .batch_axes = axes})),
                     "\"input_0\" is a duplicate name");
  CHECK_THROWS_ERROR((export_with({.outputs = {"a", ""}, .batch_axes = axes})), "empty name");
  CHECK_THROWS_ERROR((export_model(nn::Linear{3, 2}, ones({1, 3}), {.inputs = {"bias"}})),
                     "\"bias\" is a duplicate name");
  CHECK_THROWS_ERROR((export_model(nn::Linear{3, 2}, ones({1, 4}))), "Linear", "got [1, 4]");
  CHECK_THROWS_ERROR((export_model(nn::ReLU{}, ones({0, 3}))), "no samples");
  CHECK_THROWS_ERROR((export_model(nn::ReLU{}, Tensor{})), "undefined");
  CHECK_THROWS_ERROR(export_model([](const Tensor&) { return Tensor{}; }), "output 0 is undefined");
}

TEST_CASE("export_onnx: the error for an unsupported op names it and its layer, and the old file is unchanged") {
  const auto double_elements = [](const Tensor& x) {
    Tensor result = zeros_like(x);
    std::ranges::transform(x.values<float>(), result.edit<float>().begin(), [](float value) { return 2 * value; });
    return record("doubled", result, {x}, [](Pullback& p) { p.give(0, 2 * p.grad()); });
  };
  const TemporaryDirectory directory;
  io::write_file(directory / "model.onnx", "old");
  CHECK_THROWS_ERROR(
      (export_onnx(nn::Sequential{nn::ReLU{}, nn::Lambda{double_elements}}, ones({1, 3}), directory / "model.onnx")),
      "Lambda \"1\"", "\"doubled\"", "is_tracing()");
  CHECK(io::read_file(directory / "model.onnx") == "old");
  CHECK_FALSE(is_tracing());
  CHECK_THROWS_ERROR(export_onnx(nn::ReLU{}, ones({1}), directory / "missing/model.onnx"), "missing/model.onnx");

  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return dropout(x, 0.5); }), "\"dropout\"");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return Normal(x, 1).sample(); }), "\"randn\"");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return Categorical(x).sample(); }), "\"rand\"");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return x * randint(0, 1, {}).item(); }), "\"randint\"");
  CHECK_THROWS_ERROR(
      export_model([](const Tensor& x) { return batch_norm(x, zeros({3}), ones({3}), {}, {}, {.training = true}); }),
      "batch_norm in training mode");
}

TEST_CASE("export_onnx: input-dependent values never become constants") {
  const std::map<std::string, Function> readers{
      {"sum", [](const Tensor& x) { return sum(x).item() > 0 ? x : -x; }},
      {"an input", [](const Tensor& x) { return x * *x.data<float>(); }},
      {"relu", [](const Tensor& x) { return all_finite(relu(x)) ? x : -x; }},
      {"argmax", [](const Tensor& x) { return select(x, 1, argmax(x, 1).to_vector<Index>()[0]); }},
      {"mean", [](const Tensor& x) { return to_string(mean(x)).empty() ? -x : x; }},
      {"arange", [](const Tensor& x) { return x * arange(x.size(0)).to_vector<float>()[0]; }},
      {"max",
       [](const Tensor& x) {
         Tensor maximum_value = zeros({});
         maximum_value.assign(max(x));
         return x / maximum_value;
       }},
      {"slice",
       [](const Tensor& x) {
         const Tensor y = clone(x);
         slice(y, 0, 0, 1).assign(zeros({1, 3}));
         return y;
       }},
      {"min", [](const Tensor& x) {
         try {
           return x * min(x).item();
         } catch (const Error&) {
           return x * 1;
         }
       }}};
  for (const auto& entry : readers)
    CHECK_THROWS_ERROR(export_model(entry.second), entry.first, "read or written outside any op");

  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return x * std::async([&] { return mean(x); }).get(); }),
                     "other threads");
  const Tensor example = ones({1, 3});
  CHECK_THROWS_ERROR(export_model(nn::Lambda{[&](const Tensor&) { return relu(example); }}, example),
                     "captures an example");
  Tensor state = zeros({});
  CHECK_THROWS_ERROR(export_model([&](const Tensor& x) { return x * (state = 0 * state + mean(x)); }),
                     "keeps a result");
  CHECK_THROWS_ERROR(state.item(), "being exported");
  Tensor call_count = tensor<Index>({}, {0});
  const auto count_calls = [&](const Tensor& x) {
    ++call_count.edit<Index>()[0];
    return x * call_count;
  };
  CHECK_THROWS_ERROR(export_model(count_calls), "from call to call");
}

TEST_CASE("export_onnx: the batch size never becomes a constant") {
  for (const Index special_size : {1, 2, 3, 4, 100}) {
    CHECK_THROWS_ERROR(export_model([=](const Tensor& x) { return x.size(0) == special_size ? relu(x) : tanh(x); }),
                       "control flow differs");
  }
  const auto loop = [](const Tensor& x) {
    Tensors rows;
    for (Index i = 0; i < x.size(0); ++i) rows.push_back(select(x, 0, i));
    return stack(rows);
  };
  CHECK_THROWS_ERROR(export_model(loop), "control flow differs");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return x.size(0) > 50'000 ? -x : x; }),
                     "control flow differs at batch size 65536");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return cast(x, x.size(0) > 9 ? f64 : i64); }), "\"cast\"");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return x / std::sqrt(x.size(0)); }), "a * batch + b");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return x * (1 + x.size(0) / 4096); }), "at 4096");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return slice(x, 0, 0, 500); }), "\"slice\"", "500 at 512");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return slice(x, 0, 0, x.size(0), 64); }), "\"arange\"");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return elu(x, static_cast<double>(x.size(0))); }), "\"elu\"");
  CHECK_THROWS_ERROR(
      export_model([](const Tensor& x) { return max_pool1d(reshape(x, {1, 1, -1}), {.kernel = 1, .stride = 64}); }),
      "\"max_pool1d\"", "depends on the batch size");
  CHECK_THROWS_ERROR(export_model([](const Tensor& x) { return tensor({x.size(0)}, std::vector<float>(x.size(0))); }),
                     "no op computed");
  CHECK_THROWS_ERROR(export_model(nn::Lambda{[](const Tensor& x) { return x + ones({4, 3}); }}, ones({4, 3})),
                     "at batch size 2", "[4, 3]", "batch_axes");
}

TEST_CASE("export_onnx: accepts a model that rejects some batch sizes or initializes lazily") {
  Tensor table;
  const auto function = [&](const Tensor& x) {
    require(x.size(0) <= 64, "too many samples");
    if (!table.defined()) table = sin(arange(3.0));
    return var(x, 0) * table;
  };
  CHECK(export_model(nn::Lambda{function}, ones({2, 3})).describe_outputs() == Strings{"output 1 [3]"});
  CHECK(is_close(table, sin(arange(3.0))));
}

TEST_CASE("export_onnx: a model over 2 GB is rejected before it is copied") {
  const Tensor uninitialized = Tensor::empty({1 << 19, 1024});
  CHECK_THROWS_ERROR(export_model([&](const Tensor& x) { return x + slice(select(uninitialized, 0, 0), 0, 0, 3); }),
                     "2 GB");
}

#else

TEST_CASE("export_onnx: a build without ONNX support names the option that enables it") {
  CHECK_THROWS_ERROR(export_onnx(nn::ReLU{}, ones({1}), "model.onnx"), "-Donnx=enabled");
}

#endif

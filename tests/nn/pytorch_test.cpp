// Layers, losses and distributions against PyTorch's results in fixtures/layers.safetensors, and against finite
// differences. fixtures/make_layers.py has the same cases.
#include <algorithm>
#include <map>
#include <memory>

#include "support/support.hpp"

namespace {

struct TestCase {
  std::shared_ptr<nn::Module> module;
  std::function<Tensor(const Tensors&)> call;
};

template <class M>
TestCase make_case(M module, Tensor (*call)(const std::type_identity_t<M>&, const Tensors&)) {
  auto shared = std::make_shared<M>(std::move(module));
  return {shared, [=](const Tensors& x) { return call(*shared, x); }};
}

TestCase make_layer_case(Owned<nn::Layer> owned_layer, bool training = true) {
  auto shared = std::make_shared<Owned<nn::Layer>>(std::move(owned_layer));
  (*shared)->train(training);
  return {{shared, &**shared}, [=](const Tensors& x) { return (**shared)(x[0]); }};
}

#define FUNCTION(...) {std::make_shared<nn::Module>(), [=](const Tensors& x) { return __VA_ARGS__; }}
#define CALL(...) [](const auto& m, const Tensors& x) { return __VA_ARGS__; }

Tensor concatenate_flat(Tensors parts) {
  std::erase_if(parts, [](const Tensor& part) { return !part.defined(); });
  for (Tensor& part : parts) part = flatten(part);
  return cat(parts);
}

TestCase make_recurrent_case(nn::Recurrent module) {
  return make_case(std::move(module), [](const nn::Recurrent& m, const Tensors& inputs) {
    Tensors x = inputs;
    x.resize(4);
    const RecurrentResult result = m(x[0], {.h = x[2], .c = x[3], .lengths = x[1]});
    return concatenate_flat({result.output, result.h, result.c});
  });
}

std::map<std::string, TestCase> make_cases() {
  using namespace nn;
  const auto make_stem_case = [] {
    return make_layer_case(
        Sequential{Conv2d{1, 2, {.kernel = 7, .stride = 2, .padding = 3}}, Conv2d{2, 1, {.stride = 2}}});
  };
  const RecurrentOptions deep{.layers = 2, .bidirectional = true};
  const Tensor weight = make_doubles({4}, {0.5, 2, 1, 3});
  return {
      {"conv", make_layer_case(Conv2d{3, 5})},
      {"conv_pointwise", make_layer_case(Conv2d{3, 2, {.kernel = 1, .bias = false}})},
      {"conv_strided", make_layer_case(Conv2d{3, 2, {.kernel = {3, 2}, .stride = {2, 3}, .padding = {1, 3}}})},
      {"conv_dilated", make_layer_case(Conv2d{3, 2, {.kernel = 2, .padding = 1, .dilation = {3, 2}}})},
      {"conv_grouped", make_layer_case(Conv2d{4, 6, {.stride = 2, .padding = 1, .groups = 2}})},
      {"conv_depthwise", make_layer_case(Conv2d{3, 3, {.stride = 2, .padding = 2, .dilation = 2, .groups = 3}})},
      {"conv_multiplier", make_layer_case(Conv2d{3, 6, {.kernel = 2, .groups = 3}})},
      {"conv_stem_odd", make_stem_case()},
      {"conv_stem_even", make_stem_case()},
      {"conv_relu_pool", make_layer_case(Sequential{Conv2d{3, 3, {.kernel = 2}}, ReLU{}, MaxPool2d{}})},
      {"conv_tanh", make_layer_case(Sequential{Conv2d{3, 2}, Tanh{}})},
      {"conv1d", make_layer_case(Conv1d{4, 3})},
      {"conv1d_options",
       make_layer_case(
           Sequential{Conv1d{4, 2, {.stride = 2, .padding = 3, .dilation = 2, .groups = 2, .bias = false}}, ReLU{}})},
      {"transposed", make_layer_case(ConvTranspose2d{3, 2})},
      {"transposed_options", make_layer_case(ConvTranspose2d{4,
                                                             2,
                                                             {.kernel = {3, 2},
                                                              .stride = {2, 3},
                                                              .padding = 1,
                                                              .output_padding = {1, 2},
                                                              .dilation = 2,
                                                              .groups = 2,
                                                              .bias = false}})},

      {"max_pool", make_layer_case(MaxPool2d{})},
      {"max_pool_whole", make_layer_case(MaxPool2d{{.kernel = {2, 3}}})},
      {"max_pool_overlap", make_layer_case(MaxPool2d{{.kernel = 3, .stride = 2, .padding = 1}})},
      {"max_pool1d", make_layer_case(MaxPool1d{{.kernel = 3, .stride = 2, .padding = 1}})},
      {"avg_pool", make_layer_case(AvgPool2d{})},
      {"avg_pool_overlap", make_layer_case(AvgPool2d{{.kernel = {3, 2}, .stride = Size2{2, 1}, .padding = 1}})},
      {"avg_pool1d", make_layer_case(AvgPool1d{})},
      {"adaptive_avg", make_layer_case(AdaptiveAvgPool2d{{3, 7}})},
      {"adaptive_max", make_layer_case(AdaptiveMaxPool2d{3})},

      {"batch_norm1d", make_layer_case(BatchNorm1d{3})},
      {"batch_norm1d_options", make_layer_case(BatchNorm1d{4, {.eps = 0.1, .momentum = 0.3, .affine = false}})},
      {"batch_norm2d", make_layer_case(BatchNorm2d{3})},
      {"batch_norm2d_eval", make_layer_case(BatchNorm2d{3}, false)},
      {"batch_norm_relu", make_layer_case(Sequential{BatchNorm2d{3}, ReLU{}})},
      {"batch_norm_relu_pool", make_layer_case(Sequential{BatchNorm2d{7}, ReLU{}, MaxPool2d{}})},
      {"batch_norm_pool_overlap",
       make_layer_case(Sequential{BatchNorm2d{7}, MaxPool2d{{.kernel = 3, .stride = 2, .padding = 1}}})},
      {"layer_norm", make_layer_case(LayerNorm{9})},
      {"layer_norm_axes", make_layer_case(LayerNorm{{4, 9}, {.eps = 0.1}})},
      {"layer_norm_plain", make_layer_case(LayerNorm{19, {.affine = false}})},
      {"rms_norm", make_layer_case(RMSNorm{9})},
      {"rms_norm_plain", make_layer_case(RMSNorm{{4, 9}, {.eps = 0.1, .affine = false}})},
      {"group_norm", make_layer_case(GroupNorm{2, 4})},
      {"group_norm_plain", make_layer_case(GroupNorm{3, 3, {.eps = 0.1, .affine = false}})},
      {"embedding", make_layer_case(Embedding{5, 3})},

      {"gelu", make_layer_case(GELU{})},
      {"silu", make_layer_case(SiLU{})},
      {"elu", make_layer_case(ELU{0.7})},
      {"leaky_relu", make_layer_case(LeakyReLU{0.2})},
      {"softplus", make_layer_case(Softplus{})},

      {"rnn", make_recurrent_case(RNN{2, 3})},
      {"rnn_no_bias", make_recurrent_case(RNN{2, 3, {.bias = false}})},
      {"rnn_relu", make_recurrent_case(RNN{2, 3, {.relu = true}})},
      {"rnn_deep", make_recurrent_case(RNN{2, 3, deep})},
      {"gru", make_recurrent_case(GRU{2, 3})},
      {"gru_no_bias", make_recurrent_case(GRU{2, 3, {.bias = false}})},
      {"gru_deep", make_recurrent_case(GRU{2, 3, deep})},
      {"lstm", make_recurrent_case(LSTM{2, 3})},
      {"lstm_no_bias", make_recurrent_case(LSTM{2, 3, {.bias = false}})},
      {"lstm_deep", make_recurrent_case(LSTM{2, 3, deep})},

      {"attention", make_case(MultiheadAttention{6, 2}, CALL(m(x[0])))},
      {"attention_causal",
       make_case(MultiheadAttention{6, 2, {.bias = false}}, CALL(m(x[0], {.padding = x[1], .causal = true})))},
      {"attention_cross",
       make_case(MultiheadAttention{6, 2}, CALL(m(x[0], x[1], x[2], {.padding = x[3], .hidden = x[4]})))},
      {"attention_additive",
       make_case(MultiheadAttention{6, 2}, CALL(m(x[0], x[1], x[2], {.padding = x[3], .hidden = x[4]})))},
      {"attention_op",
       FUNCTION(scaled_dot_product_attention(
           x[0], x[1], x[2], {.causal = true, .scale = 0.3, .alignment = CausalAlignment::upper_left}))},
      {"block", make_layer_case(TransformerBlock{6, 3, {.causal = true}})},
      {"block_post_norm", make_case(TransformerBlock{6, 2, {.hidden = 7, .norm_first = false, .relu = true}},
                                    CALL(m(x[0], {.padding = x[1]})))},

      {"l1", FUNCTION(loss::L1{}(x[0], x[1]))},
      {"huber", FUNCTION(loss::Huber{0.8}(x[0], x[1]))},
      {"huber_sum", FUNCTION(huber_loss(x[0], x[1], {.reduction = Reduction::sum}))},
      {"kl", FUNCTION(loss::KL{}(log_softmax(x[0]), softmax(x[1])))},
      {"nll", FUNCTION(loss::NLL{{.weight = weight, .ignore_index = 0}}(x[0], x[1]))},
      {"cross_entropy_grid", FUNCTION(cross_entropy(x[0], x[1]))},
      {"cross_entropy_options",
       FUNCTION(loss::CrossEntropy{{.weight = weight, .ignore_index = 3, .label_smoothing = 0.2}}(x[0], x[1]))},
      {"cross_entropy_none",
       FUNCTION(cross_entropy(x[0], x[1], {.weight = weight, .label_smoothing = 0.2, .reduction = Reduction::none}))},
      {"cross_entropy_soft", FUNCTION(cross_entropy(x[0], softmax(x[1]), {.weight = weight, .label_smoothing = 0.2}))},
      {"categorical", FUNCTION(concatenate_flat(
                          {Categorical{x[0]}.log_prob(x[1]), Categorical{x[0]}.entropy(), Categorical{x[0]}.probs()}))},
      {"normal", FUNCTION(concatenate_flat({Normal{x[0], exp(x[1])}.log_prob(x[2]), Normal{x[0], exp(x[1])}.entropy(),
                                            kl_divergence(Normal{x[0], exp(x[1])}, Normal{x[2], 1.5})}))},
  };
}

// Returns the fixture's tensors whose names start with `prefix`, sorted by name, with `prefix` removed.
StateDict read_fixture_tensors(const std::string& prefix) {
  static const StateDict all = io::read_safetensors(get_fixture_path("layers.safetensors")).tensors;
  StateDict found;
  for (const auto& [name, value] : all) {
    if (name.starts_with(prefix)) found.push_back({name.substr(prefix.size()), value});
  }
  std::ranges::sort(found, {}, &Parameter::name);
  return found;
}

// Loads a case's weights, and returns its inputs.
Tensors load_case(const std::string& name, nn::Module& module, DType dtype) {
  module.to(dtype);
  module.load_state_dict(read_fixture_tensors(name + "/state/"));
  Tensors inputs;
  for (const auto& [index, x] : read_fixture_tensors(name + "/input/"))
    inputs.push_back(is_floating(x.dtype()) ? variable(cast(x, dtype)) : x);
  return inputs;
}

void check_case(const std::string& name, const TestCase& test_case, DType dtype, double tolerance) {
  const Tensors inputs = load_case(name, *test_case.module, dtype);
  const Tensor output = test_case.call(inputs);
  CHECK(is_close(output, read_fixture_tensors(name + "/output").at(0).value, tolerance));

  std::map<std::string, Tensor> tensors_by_name;
  for (const auto& [key, value] : test_case.module->state_dict()) tensors_by_name[key] = value;
  for (std::size_t i = 0; i < inputs.size(); ++i) tensors_by_name[std::to_string(i)] = inputs[i];
  for (const Parameter& buffer : read_fixture_tensors(name + "/after/"))
    CHECK_MESSAGE(is_close(tensors_by_name.at(buffer.name), buffer.value, tolerance), buffer.name);
  const Gradients gradients = backward(sum(flatten(output) * cos(arange(output.numel(), dtype))));
  const StateDict expected = read_fixture_tensors(name + "/gradient/");
  CHECK(gradients.size() == expected.size());
  for (const Parameter& entry : expected)
    CHECK_MESSAGE(is_close(gradients[tensors_by_name.at(entry.name)], entry.value, tolerance), entry.name);
}

}  // namespace

TEST_CASE("layers and losses: outputs and gradients match PyTorch's on each instruction set") {
  for_each_simd([] {
    for (const auto& entry : make_cases()) {
      INFO(entry.first);
      check_case(entry.first, entry.second, f64, 1e-12);
      check_case(entry.first, entry.second, f32, 2e-5);
    }
  });
}

TEST_CASE("layers and losses: first- and second-order gradcheck passes for inputs and parameters") {
  for (const auto& entry : make_cases()) {
    INFO(entry.first);
    const TestCase& test_case = entry.second;
    Tensors arguments = load_case(entry.first, *test_case.module, f64);
    const auto input_count = std::ssize(arguments);
    for (const Parameter& parameter : test_case.module->parameters()) arguments.push_back(parameter.value);
    const auto call = [&](const Tensors& x) {
      auto next = x.begin() + input_count;
      nn::Visitor::walk(*test_case.module,
                        {.parameter = [&](const std::string&, Tensor& value, Role) { value = *next++; }});
      return test_case.call({x.begin(), x.begin() + input_count});
    };
    CHECK(has_passed(gradcheck(call, arguments, {.order = 2})));
  }
}

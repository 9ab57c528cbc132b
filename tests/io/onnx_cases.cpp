#include "onnx_cases.hpp"

#include <cmath>

#include <luge/luge.hpp>
#include <luge/models/cnn.hpp>
#include <luge/models/gpt.hpp>
#include <luge/models/lenet.hpp>
#include <luge/models/lstm.hpp>
#include <luge/models/mlp.hpp>
#include <luge/models/resnet.hpp>
#include <luge/models/vae.hpp>

namespace luge::test {
namespace {

using Cases = std::vector<OnnxCase>;
using InputFactory = std::function<Tensors(Index)>;
constexpr ReduceOptions keep_dims{.keepdim = true};

InputFactory make_normal_inputs(const Shape& sample, DType dtype = f32) {
  return [=](Index n) { return Tensors{randn(sample.inserted(0, n), dtype)}; };
}

OnnxCase make_unary_case(std::string name, InputFactory make_inputs,
                         const std::function<Tensors(const Tensor&)>& function) {
  return {std::move(name), std::move(make_inputs), [=](const Tensors& in) { return function(in[0]); }};
}

// The model stays in training mode. Vectors are perturbed: the norms' initial ones and zeros would hide swapped inputs.
template <class Model>
OnnxCase make_layer_case(std::string name, InputFactory make_inputs, Model module) {
  const auto model = std::make_shared<Model>(std::move(module));
  for (auto [path, value] : model->state_dict()) {
    if (value.rank() == 1) value.assign(detach(value) + 0.2 * rand(value.shape(), value.dtype()) - 0.1);
  }
  return {
      std::move(name), std::move(make_inputs), [=](const Tensors& in) { return Tensors{(*model)(in[0])}; }, {}, model};
}

Cases make_model_cases() {
  const auto make_tokens = [](Index n) { return Tensors{randint(0, 65, {n, 24})}; };
  return {make_layer_case("model_mlp", make_normal_inputs({1, 28, 28}), models::mlp({784, 256, 10}, {.dropout = 0.5})),
          make_layer_case("model_lenet", make_normal_inputs({1, 28, 28}), models::lenet({1, 28, 28}, 10)),
          make_layer_case("model_cnn", make_normal_inputs({1, 28, 28}), models::cnn(1, 10)),
          make_layer_case("model_resnet", make_normal_inputs({3, 64, 64}), models::ResNet{}),
          make_layer_case("model_lstm", make_normal_inputs({1, 28, 28}), models::LstmClassifier{28, 64, 10}),
          make_layer_case("model_gpt", make_tokens, models::Gpt{65, {.dropout = 0.1}}),
          make_layer_case("model_vae", make_normal_inputs({1, 28, 28}), models::Vae{784})};
}

template <class Layer>
OnnxCase make_recurrent_case(std::string name, const nn::RecurrentOptions& options) {
  const auto model = std::make_shared<Layer>(3, 4, options);
  const auto make_inputs = [state_count = std::ssize(model->weights)](Index n) {
    return Tensors{randn({n, 5, 3}), randn({state_count, n, 4}), n == 1 ? zeros({1}, i64) : randint(0, 6, {n})};
  };
  const auto pass = [=](const Tensors& in) {
    const Tensor c = std::same_as<Layer, nn::LSTM> ? 0.5 * in[1] : Tensor{};
    Tensors results;
    for (const RecurrentStart& start : {RecurrentStart{}, {in[1], c}, {.lengths = in[2]}, {in[1], c, in[2]}}) {
      const RecurrentResult result = (*model)(in[0], start);
      results.insert(results.end(), {result.output, result.h});
      if (c.defined()) results.push_back(result.c);
    }
    return results;
  };
  return {std::move(name), make_inputs, pass, {.batch_axes = {0, 1, 0}}, model};
}

OnnxCase make_attention_case() {
  const auto model = std::make_shared<nn::MultiheadAttention>(8, 2);
  const auto make_inputs = [](Index n) {
    return Tensors{randn({n, 3, 8}), randn({n, 2, 8}), rand({n, 2}) < 0.5, randn({3, 2})};
  };
  const auto pass = [=](const Tensors& in) -> Tensors {
    const auto attend = [&](const nn::AttentionMasks& masks) { return (*model)(in[0], in[1], in[1], masks); };
    return {attend({}), attend({.padding = in[2]}), attend({.hidden = in[3] > 0}),
            attend({in[2], in[3], true, CausalAlignment::lower_right}),
            scaled_dot_product_attention(in[0], in[1], in[1],
                                         {.causal = true, .scale = 0.7, .alignment = CausalAlignment::upper_left})};
  };
  return {"attention", make_inputs, pass, {.batch_axes = {0, 0, 0, std::nullopt}}, model};
}

Cases make_layer_cases() {
  using namespace nn;
  Sequential float64_model = models::mlp({5, 4, 3}, {.activation = Activation::tanh});
  float64_model.to(f64);
  Sequential frozen{Linear{5, 4}, LayerNorm{4}, Linear{4, 2, {.bias = false}}};
  frozen.freeze();
  return {
      make_layer_case("float64", make_normal_inputs({5}, f64), std::move(float64_model)),
      make_layer_case("frozen", make_normal_inputs({2, 5}), std::move(frozen)),
      make_layer_case("activations", make_normal_inputs({5}),
                      Sequential{Linear{5, 5}, Sigmoid{}, Softmax{}, Linear{5, 5}, GELU{}, SiLU{}, ELU{}, LeakyReLU{},
                                 Softplus{}, Tanh{}, LogSoftmax{}}),
      make_layer_case(
          "signals", make_normal_inputs({2, 23}),
          Sequential{Conv1d{2, 4, {.kernel = 3, .stride = 2, .padding = 2, .dilation = 2, .groups = 2}}, ReLU{},
                     BatchNorm1d{4}, MaxPool1d{{.kernel = 3, .stride = 2, .padding = 1}},
                     AvgPool1d{{.kernel = 2, .padding = 1}}, Flatten{}, BatchNorm1d{16, {.affine = false}}}),
      make_layer_case(
          "images", make_normal_inputs({4, 9, 7}),
          Sequential{
              Conv2d{4, 6, {.kernel = {3, 2}, .stride = {1, 2}, .padding = {2, 1}, .dilation = {2, 1}, .groups = 2}},
              Tanh{},
              ConvTranspose2d{6,
                              4,
                              {.kernel = {2, 3},
                               .stride = {2, 3},
                               .padding = {0, 1},
                               .output_padding = {1, 2},
                               .dilation = {1, 2},
                               .groups = 2}},
              GroupNorm{2, 4}, AvgPool2d{{.kernel = {3, 2}, .stride = 2, .padding = {1, 0}}},
              AdaptiveAvgPool2d{{4, 5}}}),
      make_layer_case("norms", make_normal_inputs({3, 4}),
                      Sequential{LayerNorm{{3, 4}}, RMSNorm{4}, LayerNorm{4, {.affine = false}},
                                 GroupNorm{1, 3, {.affine = false}}}),
      make_layer_case("transformer", make_normal_inputs({3, 8}),
                      TransformerBlock{8, 2, {.dropout = 0.5, .norm_first = false, .relu = true}}),
      make_attention_case(),
      make_recurrent_case<RNN>("rnn_tanh", {.bidirectional = true}),
      make_recurrent_case<RNN>("rnn_relu", {.bias = false, .relu = true}),
      make_recurrent_case<GRU>("gru", {.layers = 2, .bidirectional = true}),
      make_recurrent_case<LSTM>("lstm", {.layers = 2, .bidirectional = true, .dropout = 0.5}),
  };
}

Tensors run_elementwise(const Tensor& x) {
  const Tensor y = select(x, 1, 0), row = unsqueeze(y, 1);
  return {x + row,
          1 - x,
          x * row,
          x / 3,
          -x,
          pow(x, 2),
          pow(x, 3),
          pow(abs(x) + 1, row),
          pow(2, x),
          pow(abs(x), 0.5),
          minimum(x, row),
          maximum(x, 0),
          clamp(x, -0.5, 1),
          clamp(x, 0, INFINITY),
          clamp(x, -abs(row), abs(row)),
          where(x > 0, x, -INFINITY),
          x == row,
          x != row,
          x<row, x <= row, x>
              row,
          x >= row,
          (x > 0) & ~(row > 0),
          (x > 0) | (row > 0),
          where(x > 0, row > 0, false),
          pow(cast(4 * x, i64), 3),
          cast(4 * x, i64) < 0.5,
          square(x),
          abs(x),
          sign(x),
          cast(x, f64),
          cast(x, boolean),
          (x > 0) * x};
}

Tensors run_math_functions(const Tensor& x) {
  return {sqrt(abs(x)),
          exp(x),
          expm1(x),
          expm1(x * 1e-6) * 1e6,
          log(abs(x)),
          sin(x),
          cos(x),
          relu(x),
          tanh(x),
          sigmoid(x),
          softplus(x),
          softplus(100 * x),
          gelu(x),
          silu(x),
          elu(x, 0.3),
          leaky_relu(x, 0.2),
          softmax(x),
          softmax(x, 0),
          log_softmax(x, 1),
          dropout(x, 0)};
}

Tensors run_reductions(const Tensor& x) {
  Tensors results;
  for (const Axes& axes : {Axes{}, Axes{0}, Axes{-1}, Axes{2, 0}, Axes{1, -1}}) {
    for (const auto reduce : {sum, mean, max, min, argmax, argmin})
      results.insert(results.end(), {reduce(x, axes, {}), reduce(x, axes, keep_dims)});
    if (!is_floating(x.dtype())) continue;
    for (const double p : {0.5, 1.0, 2.0, 3.0, HUGE_VAL}) results.push_back(norm(x, axes, {.p = p}));
    results.insert(results.end(), {logsumexp(100 * x, axes), var(x, axes, {.correction = 0}), norm(0 * x, axes),
                                   norm(1e25 * x, axes)});
  }
  const Tensor total = sum(x);
  results.insert(results.end(), {sum_to(x, {1, 1, 3}), sum_to(x, {2, 1}), max(total), argmax(total), mean(total)});
  return results;
}

Tensors run_shape_ops(const Tensor& x) {
  const Tensor indices = argmax(x, -1);
  return {x,
          detach(x),
          reshape(x, {-1, 3}),
          reshape(x, x.shape()),
          flatten(x),
          squeeze(unsqueeze(x, -1), 3),
          transpose(x),
          permute(x, {-1, 0, 1}),
          contiguous(transpose(x, 0, 1)),
          clone(x),
          broadcast_to(x, x.shape().inserted(0, 2)),
          slice(x, 2, 1),
          slice(x, -1, 0, 3, 2),
          slice(x, 1, 2),
          reshape(slice(x, 1, 2), {0, x.size(0)}),
          select(x, 1, -1),
          chunk(x, 3, 2)[1],
          cat({x, x}),
          cat({x, slice(x, 2, 1)}, -1),
          stack({x, x}, 1),
          gather(x, 2, unsqueeze(indices, -1)),
          gather(x, 2, unsqueeze(slice(indices, 1, 1), -1)),
          index_select(x, 2, indices),
          one_hot(indices, 3),
          one_hot(indices, 4, boolean),
          zeros_like(x),
          full_like(transpose(x), 2)};
}

Tensors run_matmuls(const Tensor& x) {
  const Tensor w = reshape(sin(arange(12.0)), {4, 3}), b = arange(4.0), v = arange(3.0);
  return {matmul(x, transpose(x)),
          matmul(x, transpose(w)),
          matmul(w, transpose(x)),
          matmul(x, v),
          matmul(v, transpose(x)),
          matmul(v, mean(x, {0, 1})),
          linear(x, w),
          linear(x, w, b, Activation::relu),
          linear(mean(x, {0, 1}), w, b),
          linear(select(x, 1, 0), select(x, 1, 1))};
}

Tensors run_pools(const Tensor& x) {
  Tensors results{max_pool2d(x, {.kernel = {2, 3}, .stride = Size2{2, 1}, .padding = 1}),
                  avg_pool2d(x, {.kernel = 3, .padding = 1})};
  for (const Size2 size : {Size2{1}, Size2{3, 2}, Size2{4, 3}, Size2{7, 1}})
    results.insert(results.end(), {adaptive_max_pool2d(x, size), adaptive_avg_pool2d(x, size)});
  return results;
}

Tensors run_losses(const Tensor& x) {
  const Tensor target = softmax(sin(3 * x)), labels = argmax(target, 1), weight = arange(1.0, 5.0);
  const Categorical categorical{x};
  const Normal gaussian{x, target};
  Tensors results{categorical.probs(),       categorical.entropy(), categorical.log_prob(labels),
                  gaussian.log_prob(sin(x)), gaussian.entropy(),    kl_divergence(gaussian, {0, 1})};
  for (const Reduction r : {Reduction::mean, Reduction::sum, Reduction::none}) {
    results.insert(results.end(),
                   {mse_loss(x, target, {r}), l1_loss(x, target, {r}), huber_loss(x, target, {0.5, r}),
                    kl_div(log_softmax(x), target, {r}), binary_cross_entropy_with_logits(x, target, {r}),
                    cross_entropy(x, labels, {.reduction = r}), cross_entropy(x, target, {.reduction = r}),
                    cross_entropy(x, labels, {weight, 2, 0.1, r}), nll_loss(log_softmax(x), labels, {.reduction = r})});
  }
  return results;
}

// Sizes 2, 3 and 4 coincide with batch sizes that the exporter traces.
Tensors run_batch_dependent_ops(const Tensor& x) {
  const Index n = x.size(0);
  const Tensor rows = flatten(x, 1), pairs = matmul(rows, transpose(rows));
  return {zeros({n, 2}),
          full({3, 2 * n + 1}, static_cast<double>(n), i64),
          reshape(x, {n * 2, 3, 4}),
          reshape(x, {2, n, 12}),
          reshape(x, {3, n, 4, 2}),
          reshape(x, {4, 2, 3, n}),
          x / n,
          x * (0.1 * static_cast<double>(n)),
          x + x.numel(),
          arange(n),
          arange(1, 3 * n, 3),
          arange(0, n, 0.5),
          linspace(-1, 2, n),
          pairs * eye(n),
          mean(pairs),
          reshape(pairs, {n, 1, n}),
          argmax(pairs),
          one_hot(arange(n), n),
          clamp(10 * x, 0, n),
          select(x, 0, -1),
          select(x, 0, 0),
          reshape(slice(x, 0, 1) - slice(x, 0, 0, -1), {n - 1, 24}),
          index_select(x, 0, n - 1 - arange(n)),
          broadcast_to(arange(3), {n, 3}),
          layer_norm(transpose(rows), {n}, {}, {}, 0.1),
          chunk(cat({x, -x}), 2)[1]};
}

// The elements of constants may be read and written in place.
Tensors run_constant_ops(const Tensor& x) {
  Tensor mask = zeros({2, 3});
  select(mask, 0, 1).assign(arange(3.0));
  const Tensor before_write = x * mask;
  mask.edit<float>()[0] = 5;
  std::vector<float> borrowed_buffer{1, 2, 3};
  const Tensor first = x + borrow<float>({3}, borrowed_buffer);
  borrowed_buffer[0] = 7;
  return {before_write,
          x * mask,
          first,
          x + borrow<float>({3}, borrowed_buffer),
          x * sum(mask).item(),
          mask,
          cast(x, i64) + ((Index{1} << 60) + 1),
          linspace(0, 1, 1),
          eye(2)};
}

Tensor halve(const Tensor& x) {
  if (is_tracing()) return x / 2;
  std::vector<float> values = x.to_vector<float>();
  for (float& value : values) value /= 2;
  return record("halve", tensor(x.shape(), values), {x}, [](Pullback& p) { p.give(0, halve(p.grad())); });
}

Tensors run_custom_ops(const Tensor& x) {
  const NoGrad guard;
  return {halve(x), record("straight_through", sign(detach(x)), {x}, [](Pullback& p) { p.give(0, p.grad()); }),
          nn::predict(nn::Flatten{}, x)};
}

Cases make_op_cases() {
  const auto make_integer_inputs = [](Index low, Index high, DType dtype) {
    return [=](Index n) { return Tensors{cast(randint(low, high, {n, 2, 3}), dtype)}; };
  };
  const auto make_extreme_inputs = [](Index n) {
    return Tensors{
        index_select(tensor<float>({6}, {-INFINITY, -200, 0, 1, 200, INFINITY}), 0, randint(0, 6, {n, 2, 3}))};
  };
  return {make_unary_case("elementwise", make_normal_inputs({2, 3}), run_elementwise),
          make_unary_case("elementwise_int64", make_integer_inputs(-3, 4, i64), run_elementwise),
          make_unary_case("functions", make_normal_inputs({2, 3}), run_math_functions),
          make_unary_case("functions_extreme", make_extreme_inputs,
                          [](const Tensor& x) -> Tensors {
                            return {exp(x),     expm1(x),    relu(x),          tanh(x),
                                    sigmoid(x), softplus(x), elu(x),           clamp(x, 0, INFINITY),
                                    max(x, -1), min(x, -1),  logsumexp(x, -1), argmax(x, -1)};
                          }),
          make_unary_case("reductions", make_normal_inputs({2, 3}), run_reductions),
          make_unary_case("reductions_int64", make_integer_inputs(-3, 4, i64), run_reductions),
          make_unary_case("reductions_bool", make_integer_inputs(0, 2, boolean), run_reductions),
          make_unary_case("shape_ops", make_normal_inputs({2, 3}), run_shape_ops),
          make_unary_case("shape_ops_uint8", make_integer_inputs(0, 256, u8), run_shape_ops),
          make_unary_case("shape_ops_bool", make_integer_inputs(0, 2, boolean), run_shape_ops),
          make_unary_case("matmuls", make_normal_inputs({2, 3}), run_matmuls),
          make_unary_case("pools", make_normal_inputs({2, 6, 4}), run_pools),
          make_unary_case("losses", make_normal_inputs({4}), run_losses),
          make_unary_case("batch_dependent", make_normal_inputs({2, 3, 4}), run_batch_dependent_ops),
          make_unary_case("constants", make_normal_inputs({2, 3}), run_constant_ops),
          make_unary_case("custom_ops", make_normal_inputs({2, 3}), run_custom_ops),
          {"fixed_batch",
           [](Index) { return Tensors{randn({4, 3})}; },
           [](const Tensors& in) { return chunk(in[0], 2); },
           {.batch_axes = {std::nullopt}}}};
}

}  // namespace

Cases make_onnx_cases() {
  Cases all;
  for (const Cases& part : {make_model_cases(), make_layer_cases(), make_op_cases()})
    all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace luge::test

// An element that is masked, ignored or has zero weight affects no other result, whatever its value.
#include <cmath>

#include "support/support.hpp"

namespace {

using Function = std::function<Tensor(const Tensor&)>;

// Checks that `function(x)` and its gradients, from `backward` and from `grad`, do not change if `x` has extreme values
// where `is_used` is false.
void check_independence(const Function& function, const Tensor& x, const Tensor& is_used, const Tensors& weights = {}) {
  const auto evaluate = [&](const Tensor& values, bool create_graph) {
    Tensors variables = weights;
    variables.push_back(variable(values));
    seed(7);
    const Tensor y = function(variables.back()), loss = sum(y * reshape(cos(arange(y.numel(), y.dtype())), y.shape()));
    const Gradients gradients = create_graph ? Gradients{} : backward(loss);
    Tensors results{detach(y)};
    for (const Tensor& input : variables) results.push_back(create_graph ? grad(loss, input) : gradients[input]);
    return results;
  };
  const Tensors expected = evaluate(x, false);
  for (const float fill_value : {NAN, INFINITY, -INFINITY, 3e38F}) {
    for (const bool create_graph : {false, true}) {
      const Tensors actual = evaluate(where(is_used, x, fill_value), create_graph);
      for (std::size_t i = 0; i < actual.size(); ++i)
        CHECK_MESSAGE(is_close(actual[i], expected[i], 2e-5), "result ", i, ", fill_value ", fill_value,
                      ", create_graph ", create_graph);
    }
  }
}

Tensors list_weights(const nn::Module& module) {
  Tensors weights;
  for (const Parameter& parameter : module.parameters()) weights.push_back(parameter.value);
  return weights;
}

#define CASE(expression) {#expression, [&](const Tensor& x) { return expression; }}

}  // namespace

TEST_CASE("backward: rows whose results are unused have a zero gradient") {
  seed(1);
  const Tensor is_used = unsqueeze(arange(3) < 2, 1), target = softmax(randn({3, 20}));
  const Tensor weight = variable(rand({20}) + 1), matrix = variable(randn({20, 20}));
  const std::vector<std::pair<std::string, Function>> cases{
      CASE(exp(x) + expm1(x) + log(x) + sqrt(x) + sin(x) + cos(x) + abs(x) + square(x)),
      CASE(pow(x, 3) + pow(x, 1.5) + pow(weight, x) + x * weight + weight / x + maximum(x, weight)),
      CASE(tanh(x) + sigmoid(x) + gelu(x) + silu(x) + elu(-x) + softplus(x)),
      CASE(softmax(x) + log_softmax(x)),
      CASE(logsumexp(x, 1) + max(x, 1) + var(x, 1) + mean(x, 1) + norm(x, 1)),
      CASE(layer_norm(x, {20}, weight, weight) + rms_norm(x, {20}, weight) + group_norm(x, 2, weight)),
      CASE(linear(x, matrix, weight, Activation::tanh) + matmul(x, matrix) + transpose(matmul(matrix, transpose(x)))),
      CASE(l1_loss(x, target, {Reduction::none}) + mse_loss(x, target, {Reduction::none})),
      CASE(huber_loss(x, target, {.reduction = Reduction::none})),
      CASE(binary_cross_entropy_with_logits(x, target, {Reduction::none})),
      CASE(kl_div(log_softmax(x), target, {Reduction::none})),
      CASE(cross_entropy(x, target, {.reduction = Reduction::none}))};
  for (const auto& [name, function] : cases) {
    INFO(name);
    check_independence(
        [&](const Tensor& x) { return sum(slice(function(x), 0, 0, 2)) / 20 + sum(weight) + mean(matrix); },
        rand({3, 20}) + 0.5, is_used, {weight, matrix});
  }
}

TEST_CASE("where: masks the derivatives of the unselected branch") {
  const Tensor x = variable(make_doubles({3}, {4, 0, -1})), first = grad(sum(where(x > 0, sqrt(x) + log(x), 0)), x);
  CHECK(is_close(first, make_doubles({3}, {0.5, 0, 0})));
  CHECK(is_close(grad(sum(first), x), make_doubles({3}, {-1. / 32 - 1. / 16, 0, 0})));
  CHECK(std::isinf(grad(sqrt(select(x, 0, 1)), x).to_vector<double>()[1]));
}

TEST_CASE("cross_entropy, nll_loss: mask the logits of ignored rows and of classes with zero weight") {
  const Tensor logits = randn({3, 4}), weight = tensor<float>({4}, {1, 2, 0.5, 0});
  const Tensor in_first_rows = unsqueeze(arange(3) < 2, 1);
  for (const auto loss : {cross_entropy, nll_loss}) {
    const CrossEntropyOptions smoothed{.weight = weight, .ignore_index = -1, .label_smoothing = 0.1};
    check_independence([&](const Tensor& x) { return loss(x, make_labels({0, 2, -1}), smoothed); }, logits,
                       in_first_rows);
    check_independence([&](const Tensor& x) { return loss(x, make_labels({0, 2, 3}), {.weight = weight}); }, logits,
                       in_first_rows);
  }
  check_independence(
      [&](const Tensor& x) { return nll_loss(x, make_labels({0, 2, 3}), {.weight = weight, .label_smoothing = 0.2}); },
      logits, arange(4) < 3);
}

TEST_CASE("binary_cross_entropy_with_logits: is 0 for a correct infinite logit") {
  CHECK(binary_cross_entropy_with_logits(tensor<float>({2}, {INFINITY, -INFINITY}), make_labels({1, 0})).item() == 0);
}

TEST_CASE("dropout: returns 0 for a dropped infinity") {
  seed(1);
  const Tensor y = dropout(full({100}, INFINITY), 0.5);
  CHECK(sum((y == 0) | (y == INFINITY)).item() == 100);
}

TEST_CASE("scaled_dot_product_attention: ignores masked keys and values") {
  seed(2);
  const Tensor query = variable(randn({2, 21, 5})), other = variable(randn({2, 21, 5})), x = randn({2, 21, 5});
  const Tensor visible = arange(21) < reshape(make_labels({9, 18}), {2, 1, 1});
  const Tensor bias = where(visible, randn({21, 21}), -INFINITY);
  for (const AttentionOptions& options :
       {AttentionOptions{.mask = visible}, {.mask = bias, .dropout = 0.3}, {.mask = variable(bias), .causal = true}}) {
    check_independence([&](const Tensor& key) { return scaled_dot_product_attention(query, key, other, options); }, x,
                       transpose(visible), {query, other});
    check_independence([&](const Tensor& value) { return scaled_dot_product_attention(query, other, value, options); },
                       x, transpose(visible), {query, other});
  }
  check_independence(
      [](const Tensor& y) { return slice(scaled_dot_product_attention(y, y, y, {.causal = true}), 1, 0, 7); }, x,
      unsqueeze(arange(21) < 7, 1));
}

TEST_CASE("scaled_dot_product_attention: an unmasked NaN propagates") {
  const Tensor x = randn({4, 3}), value = where(unsqueeze(arange(4) == 2, 1), NAN, x);
  for (const Tensor& mask : {Tensor{}, variable(zeros({4, 4}))}) {
    const Tensor y = select(scaled_dot_product_attention(x, x, value, {.mask = mask, .causal = true}), 1, 0);
    CHECK(is_bitwise_equal(y != y, arange(4) >= 2));
  }
}

TEST_CASE("TransformerBlock, LSTM, Conv1d, ConvTranspose2d: ignore padded steps") {
  seed(3);
  const Tensor x = randn({2, 16, 4}), lengths = make_labels({6, 9}), is_step = arange(16) < unsqueeze(lengths, 1);
  const Tensor is_used = unsqueeze(is_step, 2);
  const nn::TransformerBlock block{4, 2};
  check_independence([&](const Tensor& y) { return where(is_used, block(y, {.padding = ~is_step}), 0); }, x, is_used,
                     list_weights(block));
  const nn::LSTM lstm{4, 3, {.bidirectional = true}};
  check_independence([&](const Tensor& y) { return lstm(y, {.lengths = lengths}).output; }, x, is_used,
                     list_weights(lstm));
  const nn::Conv1d convolution{4, 2, {.padding = 1}};
  check_independence([&](const Tensor& y) { return slice(convolution(transpose(y)), 2, 0, 5); }, x, is_used,
                     list_weights(convolution));
  const nn::ConvTranspose2d transposed{1, 2};
  check_independence([&](const Tensor& y) { return slice(transposed(unsqueeze(y, 1)), 2, 0, 6); }, x, is_used,
                     list_weights(transposed));
  CHECK_THROWS_ERROR(lstm(x, {.lengths = make_labels({3, 17})}), "length 17", "[0, 16]", "16 steps");
}

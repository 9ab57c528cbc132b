#include <cmath>

#include "support/support.hpp"

TEST_CASE("max_pool2d: the gradient of a constant window sums to 1, and NaN propagates") {
  const Tensor x = variable(zeros({1, 1, 2, 2}));
  CHECK(is_close(flatten(backward(sum(max_pool2d(x)))[x]), make_doubles({4}, {1, 0, 0, 0})));
  CHECK(is_close(flatten(grad(sum(max_pool2d(x)), x)), make_doubles({4}, {1, 0, 0, 0})));
  CHECK(std::isnan(max_pool2d(make_doubles({1, 1, 2, 2}, {1, NAN, 3, 2})).item()));
  CHECK(max_pool2d(full({1, 1, 1, 1}, -5), {.kernel = 3, .padding = 1}).item() == -5);
}

TEST_CASE("scaled_dot_product_attention: a fully masked query has a zero row and finite gradients") {
  const Tensor x = variable(randn({2, 3}));
  const Tensor mask = make_doubles({2, 2}, {1, 1, 0, 0}) > 0;
  for (const double p : {0.0, 0.5}) {
    const auto compute_attention = [&] { return scaled_dot_product_attention(x, x, x, {.mask = mask, .dropout = p}); };
    CHECK(is_close(select(compute_attention(), 0, 1), zeros({3}), 0));
    CHECK(all_finite(backward(sum(compute_attention()))[x]));
    CHECK(all_finite(grad(sum(square(grad(sum(compute_attention()), x))), x)));
  }
}

TEST_CASE("BatchNorm1d: training stays finite with a last batch of one sample") {
  nn::Sequential model{nn::Linear{3, 4}, nn::BatchNorm1d{4}, nn::Linear{4, 1}};
  Trainer trainer{model, loss::MSE{}, optim::Adam{}};
  const History history =
      trainer.fit(data::InMemory{randn({101, 3}), randn({101})}, {.epochs = 2, .batch_size = 10, .quiet = true});
  CHECK(std::isfinite(history.back().loss));
  for (const Parameter& entry : model.state_dict()) CHECK(all_finite(entry.value));
}

TEST_CASE("BatchNorm1d, LayerNorm: a constant channel or row is normalized to exactly zero") {
  const Tensor constant = full({3001, 7}, 1234.567);
  CHECK(is_close(nn::BatchNorm1d{7}(constant), zeros_like(constant), 0));
  CHECK(is_close(nn::LayerNorm{7}(constant), zeros_like(constant), 0));
}

TEST_CASE("GRU, TransformerBlock: dropout is active only in training mode") {
  nn::GRU gru{4, 4, {.layers = 2, .dropout = 0.5}};
  nn::TransformerBlock block{4, 2, {.dropout = 0.5}};
  const Tensor x = randn({3, 5, 4});
  CHECK(!is_bitwise_equal(gru(x).output, gru(x).output));
  CHECK(!is_bitwise_equal(block.self_attn(x), block.self_attn(x)));
  gru.eval();
  block.eval();
  CHECK(is_bitwise_equal(gru(x).output, gru(x).output));
  CHECK(is_bitwise_equal(block(x), block(x)));
}

TEST_CASE("Conv2d, BatchNorm2d, MaxPool2d, LayerNorm, LSTM: an empty batch is supported") {
  const nn::Sequential model{nn::Conv2d{2, 3, {.padding = 1}}, nn::BatchNorm2d{3}, nn::MaxPool2d{}, nn::LayerNorm{2}};
  const Tensor y = model(zeros({0, 2, 4, 4}));
  CHECK(y.shape() == Shape{0, 3, 2, 2});
  for (const Gradients::Entry& entry : backward(sum(y))) CHECK(max(abs(entry.gradient)).item() == 0);
  CHECK(nn::LSTM{2, 3}(zeros({0, 4, 2})).output.shape() == Shape{0, 4, 3});
}

TEST_CASE("Layer: errors for invalid options and input shapes name the layer and the values") {
  const Tensor image = zeros({1, 3, 4, 4});
  CHECK_THROWS_ERROR(nn::Conv2d(2, 4)(image), "Conv2d", "2 input channels", "got 3");
  CHECK_THROWS_ERROR(nn::Conv2d(3, 4, {.kernel = 5})(image), "5 x 5", "4 x 4");
  CHECK_THROWS_ERROR(nn::Conv2d(3, 4, {.groups = 2}), "Conv2d", "2 groups");
  CHECK_THROWS_ERROR(nn::Conv2d(3, 4, {.stride = 0}), "Conv2d", "stride");
  CHECK_THROWS_ERROR(nn::Conv1d(3, 4, {.kernel = {2, 3}}), "Conv1d", "2x3");
  CHECK_THROWS_ERROR(nn::MaxPool2d({.kernel = 5})(image), "MaxPool2d", "[1, 3, 4, 4]");
  CHECK_THROWS_ERROR(nn::BatchNorm2d(4)(image), "BatchNorm2d", "[n, 4, height, width]");
  CHECK_THROWS_ERROR(nn::LayerNorm(3)(image), "LayerNorm", "[3]", "[1, 3, 4, 4]");
  CHECK_THROWS_ERROR(nn::Embedding(5, 2)(make_labels({5})), "Embedding", "index 5", "[0, 5)");
  CHECK_THROWS_ERROR(nn::LSTM(3, 2)(zeros({1, 4, 2})), "LSTM", "[n, steps, 3]");
  CHECK_THROWS_ERROR(nn::LSTM(2, 2)(zeros({1, 4, 2}), {.lengths = make_labels({5})}), "length 5");
  CHECK_THROWS_ERROR(nn::MultiheadAttention(6, 4), "width 6", "4 heads");
}

// Edge cases where the naive formula fails, and invalid input.
#include <cmath>

#include "support/support.hpp"

namespace {

Tensor compute_gradient(FunctionRef<Tensor(const Tensor&)> function, const Tensor& input) {
  const Tensor x = variable(input);
  return backward(sum(function(x)))[x];
}

}  // namespace

TEST_CASE("arange, linspace, eye, full: return the expected values") {
  CHECK(is_bitwise_equal(arange(3), make_labels({0, 1, 2})));
  CHECK(is_bitwise_equal(arange(1, 0.0, -0.25), tensor<float>({4}, {1, 0.75, 0.5, 0.25})));
  CHECK(is_bitwise_equal(linspace(-1, 1, 3, f64), make_doubles({3}, {-1, 0, 1})));
  CHECK(is_bitwise_equal(eye(2, f64), make_doubles({2, 2}, {1, 0, 0, 1})));
  CHECK(is_bitwise_equal(full({2}, 7, i64) + ones({2}, i64), make_labels({8, 8})));
  CHECK_THROWS_ERROR(arange(0, 1, 0), "arange");
}

TEST_CASE("max, maximum: ties split a gradient that sums to 1") {
  CHECK(is_close(compute_gradient([](const Tensor& x) { return max(x); }, make_doubles({3}, {2, 1, 2})),
                 make_doubles({3}, {0.5, 0, 0.5})));
  CHECK(is_close(compute_gradient([](const Tensor& x) { return maximum(x, x); }, ones({1})), ones({1})));
}

TEST_CASE("pow, norm: the gradient at 0 is 0") {
  for (const double exponent : {0.0, 2.0, 2.5})
    CHECK(compute_gradient([=](const Tensor& x) { return pow(x, exponent); }, zeros({})).item() == 0);
  CHECK(compute_gradient([](const Tensor& x) { return pow(0, x); }, ones({})).item() == 0);
  for (const double p : {0.5, 1.0, 2.0, 3.0})
    CHECK(is_close(compute_gradient([=](const Tensor& x) { return norm(x, {}, {.p = p}); }, zeros({2})), zeros({2})));
}

TEST_CASE("norm, logsumexp, var: intermediate values do not overflow or underflow") {
  CHECK(is_close(norm(full({100}, 1e20)), full({}, 1e21)));
  CHECK(is_close(norm(full({100}, 1e-30)) * 1e29, ones({})));
  CHECK(is_close(logsumexp(tensor<float>({3, 2}, {1000, 1000, -INFINITY, -INFINITY, INFINITY, 0}), 1),
                 make_doubles({3}, {1000 + std::log(2), -INFINITY, INFINITY})));
  CHECK(is_close(var(tensor<float>({3}, {1e6, 1e6 + 1, 1e6 + 2})), ones({})));
}

TEST_CASE("relu, clamp, minimum, maximum, sign, exp: NaN propagates") {
  const Tensor nan = full({1}, NAN);
  for (const Tensor& y : {relu(nan), clamp(nan, 0, 1), minimum(nan, 0), maximum(0, nan), sign(nan), exp(nan)})
    CHECK(std::isnan(y.item()));
}

TEST_CASE("binary_cross_entropy_with_logits: is exact at extreme logits") {
  const Tensor logits = tensor<float>({4}, {100, 100, -100, -100});
  const auto compute_losses = [](const Tensor& x) {
    return binary_cross_entropy_with_logits(x, make_labels({1, 0, 1, 0}), {.reduction = Reduction::none});
  };
  CHECK(is_close(compute_losses(logits), make_doubles({4}, {0, 100, 100, 0})));
  CHECK(is_close(compute_gradient(compute_losses, logits), make_doubles({4}, {0, 1, -1, 0})));
  CHECK_THROWS_ERROR(binary_cross_entropy_with_logits(logits, make_labels({1, -1, 1, 1})), "target -1", "[0, 1]");
}

TEST_CASE("mse_loss, l1_loss, huber_loss: large operands may have different memory layouts") {
  const Tensor target = transpose(reshape(arange(301 * 233, f64), {301, 233}));
  const Tensor prediction = contiguous(target) + 3;
  CHECK(mse_loss(prediction, target).item() == 9);
  CHECK(l1_loss(target, prediction, {.reduction = Reduction::sum}).item() == 3 * 301 * 233);
  CHECK(huber_loss(prediction, target).item() == 2.5);
}

TEST_CASE("cross_entropy: ignore_index excludes samples") {
  const Tensor logits = randn({3, 4}, f64);
  const auto all_ignored = [](const Tensor& x) {
    return cross_entropy(x, make_labels({-1, -1, -1}), {.ignore_index = -1});
  };
  CHECK(all_ignored(logits).item() == 0);
  CHECK(is_close(compute_gradient(all_ignored, logits), zeros({3, 4})));
  CHECK(is_close(cross_entropy(logits, make_labels({2, 1, 9}), {.ignore_index = 9, .label_smoothing = 0.1}),
                 cross_entropy(slice(logits, 0, 0, 2), make_labels({2, 1}), {.label_smoothing = 0.1}), 1e-14));
}

TEST_CASE("cross_entropy, mse_loss: reject invalid labels and mismatched shapes") {
  CHECK_THROWS_ERROR(cross_entropy(zeros({1, 5}), make_labels({5})), "label 5", "[0, 5)");
  CHECK_THROWS_ERROR(cross_entropy(zeros({1, 5}), make_labels({-4})), "label -4", "[0, 5)");
  CHECK_THROWS_ERROR(cross_entropy(zeros({2, 5}), zeros({2})), "int64", "float32");
  CHECK_THROWS_ERROR(cross_entropy(zeros({2, 5}), make_labels({1})), "[2, 5]", "[1]");
  CHECK(mse_loss(make_doubles({2, 1}, {1, 2}), make_doubles({2}, {1, 2})).item() == 0);
  CHECK_THROWS_ERROR(mse_loss(zeros({3, 2}), zeros({2})), "[3, 2]", "[2]");
  CHECK_THROWS_ERROR(mse_loss(zeros({3, 1}), zeros({1, 3})), "[3, 1]", "[1, 3]");
}

TEST_CASE("DType: promotion follows the documented rules") {
  CHECK(is_bitwise_equal(make_labels({3}) / 2, tensor<float>({1}, {1.5})));
  CHECK(is_bitwise_equal(make_labels({3}) * 0.5, tensor<float>({1}, {1.5})));
  CHECK(is_bitwise_equal(make_labels({1}) + (Index{1} << 60), make_labels({(Index{1} << 60) + 1})));
  CHECK(is_bitwise_equal(sum(full({300}, 255, u8)), full({}, 76500, i64)));
  CHECK(is_bitwise_equal(mean(make_labels({1, 2}) == 1), full({}, 0.5)));
  CHECK(is_bitwise_equal(compute_gradient([](const Tensor& x) { return 2 * cast(x, f64); }, ones({1})), full({1}, 2)));
  CHECK_THROWS_ERROR(zeros({1}) + zeros({1}, f64), "add", "float32", "float64");
  CHECK_THROWS_ERROR(exp(make_labels({1})), "exp", "int64");
  CHECK_THROWS_ERROR(cast(full({1}, NAN), i64), "nan", "int64");
  CHECK_THROWS_ERROR(cast(make_labels({256}), u8), "256", "uint8");
}

TEST_CASE("sum, matmul, cat, softmax, linear: accept empty tensors") {
  CHECK(is_bitwise_equal(sum(zeros({0, 3}) + 1, 0), zeros({3})));
  CHECK(is_bitwise_equal(matmul(zeros({2, 0}), zeros({0, 3})), zeros({2, 3})));
  CHECK(cat({zeros({0, 3}), softmax(zeros({0, 3})), ones({1, 3})}).shape() == Shape{1, 3});
  CHECK(compute_gradient([](const Tensor& x) { return linear(x, ones({2, 3})); }, zeros({0, 3})).shape() ==
        Shape{0, 3});
  CHECK_THROWS_ERROR(max(zeros({0})), "max", "[0]");
}

TEST_CASE("Error: a shape mismatch names the op and the shapes") {
  const Tensor x = zeros({2, 3});
  CHECK_THROWS_ERROR(x * zeros({2}), "mul", "[2, 3]", "[2]");
  CHECK_THROWS_ERROR(matmul(x, x), "matmul", "[2, 3] by [2, 3]");
  CHECK_THROWS_ERROR(reshape(x, {4, -1}), "reshape", "[2, 3]", "[4, -1]");
  CHECK_THROWS_ERROR(sum(x, 2), "sum", "axis 2", "[2, 3]");
  CHECK_THROWS_ERROR(sum(x, {1, -1}), "twice");
  CHECK_THROWS_ERROR(permute(x, {0, 0}), "permute", "[0, 0]");
  CHECK_THROWS_ERROR(cat({x, zeros({2, 2})}), "cat", "[2, 3]", "[2, 2]");
  CHECK_THROWS_ERROR(gather(x, 1, tensor<Index>({1, 1}, {3})), "gather", "index 3", "[0, 3)");
}

TEST_CASE("dropout: preserves the mean, and backward uses the same mask") {
  seed(1);
  const Tensor x = variable(transpose(ones({300, 400})));
  const Tensor y = dropout(x, 0.25);
  CHECK(std::abs(mean(y == 0).item() - 0.25) < 0.006);
  CHECK(is_close(max(y), full({}, 4.0 / 3)));
  CHECK(is_bitwise_equal(backward(sum(y))[x], y));
  CHECK(
      has_passed(gradcheck([](const Tensors& in) { return dropout(in[0], 0.5); }, {randn({3, 4}, f64)}, {.order = 2})));
}

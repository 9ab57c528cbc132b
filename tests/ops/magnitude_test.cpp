// Large values, long sums and exact integers.
#include <cmath>

#include "support/support.hpp"

namespace {

// The bytes that `function` allocates from the system, which the memory pool then caches.
std::size_t count_allocated_bytes(FunctionRef<void()> function) {
  const SingleThreaded single_threaded;
  release_memory();
  function();
  return memory_stats().idle_bytes;
}

}  // namespace

TEST_CASE("layer_norm, rms_norm, group_norm: do not depend on the scale of large inputs") {
  seed(1);
  const Tensor x = rand({3, 4, 10}, f64) * 2 - 1, weights = randn(x.shape(), f64);
  const std::vector<std::function<Tensor(const Tensor&)>> norms{[](const Tensor& y) { return layer_norm(y, {10}); },
                                                                [](const Tensor& y) { return rms_norm(y, {4, 10}); },
                                                                [](const Tensor& y) { return group_norm(y, 2); }};
  for (const auto& normalize : norms) {
    const auto evaluate = [&](double scale, DType dtype) {
      const Tensor scaled = variable(cast(x * scale, dtype)), y = normalize(scaled);
      return stack({cast(y, f64), cast(backward(sum(y * cast(weights, dtype)))[scaled], f64) * scale});
    };
    const Tensor expected = evaluate(1e6, f64);
    CHECK(is_close(evaluate(1e25, f32), expected, 1e-5));
    CHECK(is_close(evaluate(3e38, f32), expected, 1e-4));
    CHECK(is_close(evaluate(1e200, f64), expected, 1e-12));
  }
  const Tensor mixed = tensor<float>({3, 2}, {1e30, -1e30, 3e38, 3e38, 0.001, -0.001});
  CHECK(is_close(layer_norm(mixed, {2}), make_doubles({3, 2}, {1, -1, 0, 0, 1 / std::sqrt(11), -1 / std::sqrt(11)})));
}

TEST_CASE("mean, var, mse_loss: overflow only if their results do") {
  const Tensor signs = where(arange(1000) < 500, 1.0, -1.0);
  CHECK(is_close(mean(full({3, 1000}, 3e38), 1), full({3}, 3e38)));
  CHECK(is_close(var(signs * 1e19, {}, {.correction = 0}), full({}, 1e38)));
  CHECK(is_close(var(full({1000}, 3e38)), zeros({})));
  CHECK(is_close(mse_loss(signs * 1e19, zeros({1000})), full({}, 1e38)));
  CHECK(std::isinf(var(signs * 1e20).item()));
}

TEST_CASE("batch_norm: keeps its running statistics finite") {
  const Tensor running_mean = zeros({2}), running_var = ones({2});
  const Tensor signs = broadcast_to(unsqueeze(where(arange(1000) < 500, 1.0, -1.0), 1), {1000, 2});
  const auto normalize = [&](const Tensor& x) {
    return batch_norm(x, running_mean, running_var, {}, {}, {.training = true});
  };
  for (const float value : {1e25F, INFINITY, NAN}) CHECK_THROWS_AS(normalize(signs * value), NonFinite);
  CHECK_THROWS_ERROR(normalize(signs * tensor<float>({2}, {1, 1e25})), "channel 1", "running_var inf",
                     "overflows float32");
  CHECK(is_bitwise_equal(stack({running_mean, running_var}), tensor<float>({2, 2}, {0, 0, 1, 1})));
  CHECK(is_close(normalize(signs * 1e19), signs));
  CHECK(is_close(running_var, full({2}, 1e37 / 0.999)));
}

TEST_CASE("backward, average pooling: long float32 sums are accurate") {
  constexpr Index count = Index{1} << 20;
  const auto check_gradient = [](const Shape& shape, const std::function<Tensor(const Tensor&)>& function) {
    const Tensor weight = variable(ones(shape));
    CHECK(is_close(sum(backward(sum(function(weight)) * 0.1)[weight]) / (0.1 * count), ones({}), 5e-5));
  };
  check_gradient({2, 3, 2}, [](const Tensor& w) { return index_select(w, 1, ones({count / 4}, i64)); });
  check_gradient({2, 3}, [](const Tensor& w) { return gather(w, 1, ones({2, count / 2}, i64)); });
  check_gradient({2, 2}, [](const Tensor& w) { return linear(ones({count / 4, 2}), w); });
  check_gradient({2, 2}, [](const Tensor& w) { return matmul(w, ones({2, count / 4})); });
  check_gradient({2}, [](const Tensor& w) { return linear(ones({count / 2, 2}), ones({2, 2}), w); });
  check_gradient({1, 1, 1, 1}, [](const Tensor& w) { return conv2d(ones({1, 1, 1024, 1024}), w); });
  check_gradient({1, 1, 1, 1}, [](const Tensor& w) { return conv2d(ones({16, 1, 256, 256}), w); });
  check_gradient({1}, [](const Tensor& w) { return group_norm(ones({1, 1, count}), 1, {}, w); });
  CHECK(is_close(avg_pool1d(full({1, 2, count / 2}, 0.7), {.kernel = count / 2}), full({1, 2, 1}, 0.7)));
  CHECK(is_close(adaptive_avg_pool2d(full({1, 1, 1024, 1024}, 0.7), 2), full({1, 1, 2, 2}, 0.7)));
  CHECK(is_close(scaled_dot_product_attention(ones({1, 1}), ones({count, 1}), full({count, 1}, 0.7)), full({1, 1}, 0.7),
                 5e-5));
}

TEST_CASE("pow: an integer power is exact or throws") {
  CHECK(is_bitwise_equal(pow(make_labels({3, -3, 0, -1}), 39),
                         make_labels({4052555153018976267, -4052555153018976267, 0, -1})));
  CHECK(is_bitwise_equal(pow(2, make_labels({0, 31, 62})), make_labels({1, Index{1} << 31, Index{1} << 62})));
  CHECK(is_bitwise_equal(pow(full({1}, 255, u8), 4), make_labels({4228250625})));
  CHECK(is_bitwise_equal(pow(make_labels({2}), -1), tensor<float>({1}, {0.5})));
  CHECK_THROWS_ERROR(pow(make_labels({3}), 40), "overflows int64");
  CHECK(is_bitwise_equal(pow(2, make_labels({1, -1})), tensor<float>({2}, {2, 0.5})));
}

TEST_CASE("operator>, operator==: do not round int64 to float32") {
  const Tensor x = make_labels({1'000'000'001});
  CHECK((x > 1e9).item() == 1);
  CHECK((x == full({1}, 1e9)).item() == 0);
}

TEST_CASE("where: preserves the bool and uint8 dtypes") {
  const Tensor is_low = arange(4) < 2, is_odd = make_labels({0, 1, 0, 1}) == 1;
  CHECK(is_bitwise_equal(where(is_low, is_odd, ~is_odd), make_labels({0, 1, 1, 0}) == 1));
  CHECK(is_bitwise_equal(where(is_low, is_odd, false), is_low & is_odd));
  CHECK(
      is_bitwise_equal(where(is_low, full({}, 200, u8), zeros({4}, u8)), tensor<std::uint8_t>({4}, {200, 200, 0, 0})));
  CHECK(where(is_low, is_odd, 2).dtype() == i64);
}

TEST_CASE("sum, max, min, argmax, argmin: read uint8 and bool inputs in place") {
  const Tensor integers = permute(randint(0, 256, {200, 7, 300}), {2, 0, 1});
  for (const Tensor& x : {cast(integers, u8), integers > 250}) {
    for (const auto reduce : {sum, max, min, argmax, argmin}) {
      for (const Axes& axes : {Axes{}, Axes{0}, Axes{1}, Axes{2}, Axes{0, 1}})
        CHECK(is_bitwise_equal(reduce(x, axes, {}), reduce(cast(x, i64), axes, {})));
      CHECK(count_allocated_bytes([&] { reduce(x, {}, {}); }) < 2 * x.numel());
    }
  }
}

TEST_CASE("scaled_dot_product_attention: dropout does not materialize the attention weights") {
  constexpr Index steps = 1024;
  const Tensor x = variable(randn({steps, 2}));
  CHECK(count_allocated_bytes([&] { backward(sum(scaled_dot_product_attention(x, x, x, {.dropout = 0.5}))); }) <
        steps * steps);
}

#include <cmath>

#include "support/support.hpp"

TEST_CASE("Categorical: sample frequencies match the probabilities, and a -inf logit is never sampled") {
  seed(1);
  const Tensor probabilities = make_doubles({4}, {0.2, 0, 0.7, 0.1});
  const Categorical distribution{broadcast_to(log(probabilities) + 3, {100'000, 4})};
  const Tensor frequencies = mean(one_hot(distribution.sample(), 4), 0);
  CHECK(is_close(frequencies, probabilities, 0.007));  // five standard errors
  CHECK(select(frequencies, 0, 1).item() == 0);
  CHECK(is_close(mean(distribution.entropy()),
                 make_doubles({}, {-0.2 * std::log(0.2) - 0.7 * std::log(0.7) - 0.1 * std::log(0.1)})));
  CHECK_THROWS_ERROR(Categorical(full({2}, NAN)), "Categorical", "NaN");
}

TEST_CASE("Normal: samples have the expected moments, and only rsample is differentiable") {
  seed(2);
  const Tensor expected_mean = variable(make_doubles({2}, {-1, 3}));
  const Normal normal{expected_mean, 2};
  const Tensor values = normal.sample({100'000});
  CHECK(is_close(mean(values, 0) - expected_mean, zeros({2}), 0.032));
  CHECK(is_close(var(values, 0), full({2}, 4), 0.023));
  CHECK(!values.requires_grad());
  CHECK(is_close(backward(sum(normal.rsample({5})))[expected_mean], full({2}, 5)));
  CHECK_THROWS_ERROR(Normal(0, make_doubles({2}, {1, 0})), "Normal", "positive");
}

TEST_CASE("jacobian, hessian: return every partial derivative") {
  const Tensor x = variable(make_doubles({2}, {2, 3}));
  const Tensor a = select(x, 0, 0), b = select(x, 0, 1);
  CHECK(is_close(jacobian(stack({a * b, a, square(b)}), x), make_doubles({3, 2}, {3, 2, 1, 0, 0, 6})));
  CHECK(is_close(hessian(a * a * b, x), make_doubles({2, 2}, {6, 4, 4, 0})));
  CHECK(is_close(hessian(sum(x), x), zeros({2, 2})));
}

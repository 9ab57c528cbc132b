// Parameter groups and gradient clipping.
#include "support/support.hpp"

namespace {

/// Returns the concatenated updates of SGD at learning rate 1, for parameters with gradients `gradient_values`.
Tensor compute_updates(const Tensors& gradient_values, OptimizerOptions options) {
  Parameters parameters;
  Gradients gradients;
  for (const Tensor& gradient : gradient_values) {
    parameters.push_back({"w", variable(zeros_like(gradient))});
    gradients.add(parameters.back().value, gradient);
  }
  const Tensor first_gradient = clone(gradients[parameters[0].value]);
  optim::SGD{{.lr = 1}, std::move(options)}.step(parameters, gradients);
  CHECK(is_bitwise_equal(gradients[parameters[0].value], first_gradient));
  Tensors updates;
  for (const Parameter& parameter : parameters) updates.push_back(-detach(parameter.value));
  return cat(updates);
}

}  // namespace

TEST_CASE("OptimizerOptions: clip_norm scales all gradients by one factor, and clip_value clamps each element") {
  const Tensors gradient_values{make_doubles({2}, {3, 0}), make_doubles({1}, {-4})};
  CHECK(is_close(compute_updates(gradient_values, {.clip_norm = 1}), make_doubles({3}, {0.6, 0, -0.8}), 1e-15));
  CHECK(is_bitwise_equal(compute_updates(gradient_values, {.clip_norm = 5}) + 1, make_doubles({3}, {4, 1, -3})));
  CHECK(is_close(compute_updates(gradient_values, {.clip_value = 3.5}), make_doubles({3}, {3, 0, -3.5}), 0));
  CHECK(is_close(compute_updates(gradient_values, {.clip_norm = 1, .clip_value = 0.7}),
                 make_doubles({3}, {0.6, 0, -0.7}), 1e-15));
}

TEST_CASE("clip_norm: is exact for gradients whose squares overflow or underflow") {
  for_each_simd([] {
    for (const auto& [magnitude, dtype] : {std::pair{1e20, f32}, {3e38, f32}, {1e300, f64}}) {
      CHECK(is_close(compute_updates({full({40}, magnitude, dtype), full({60}, magnitude, dtype)}, {.clip_norm = 1}),
                     full({100}, 0.1, dtype)));
    }
    CHECK(is_close(compute_updates({full({100}, 1e-200, f64)}, {.clip_norm = 1e-200}) * 1e200, full({100}, 0.1, f64)));
    CHECK(is_close(compute_updates({full({250000}, 7)}, {.clip_norm = 500}), ones({250000})));
  });
}

TEST_CASE("clip_norm, clip_value: a non-finite gradient is still rejected") {
  for (const double non_finite : {HUGE_VAL, std::nan("")}) {
    for (const DType dtype : {f32, f64}) {
      const Parameters parameters{{"a", variable(zeros({}, dtype))}, {"b", variable(zeros({}, dtype))}};
      optim::SGD sgd{{}, {.clip_norm = 1}};
      CHECK_THROWS_ERROR(sgd.step(parameters, backward(parameters[0].value + non_finite * parameters[1].value)),
                         "\"b\"", "not finite");
      CHECK(parameters[0].value.item() == 0);
    }
  }
  const Tensor w = variable(zeros({}));
  CHECK_THROWS_AS((optim::SGD{{}, {.clip_value = 1}}.step({{"w", w}}, backward(NAN * w))), NonFinite);
}

TEST_CASE("clip_norm: counts a tied parameter once, and excludes a frozen one") {
  const Tensor w = variable(zeros({})), frozen = variable(zeros({}));
  optim::SGD{{.lr = 1}, {.groups = {{.match = "frozen", .frozen = true}}, .clip_norm = 2}}.step(
      {{"w", w}, {"frozen", frozen}, {"tied", w}}, backward(3 * w + 100 * frozen));
  CHECK(w.item() == -2);
}

TEST_CASE("ParameterGroup: matches names, modules, wildcards and roles, and later groups take precedence") {
  const auto compute_learning_rates = [](std::vector<ParameterGroup> groups) {
    const Parameters parameters{{"1.weight", variable(zeros({}, f64)), Role::matrix},
                                {"1.bias", variable(zeros({}, f64)), Role::bias},
                                {"10.weight", variable(zeros({}, f64)), Role::norm}};
    const auto stack_parameters = [&] {
      return stack({parameters[0].value, parameters[1].value, parameters[2].value});
    };
    optim::SGD{{.lr = 2}, {std::move(groups)}}.step(parameters, backward(-sum(stack_parameters())), 0.5);
    return stack_parameters().to_vector<double>();
  };
  using LearningRates = std::vector<double>;
  CHECK(compute_learning_rates({{.match = "1", .lr_scale = 3}}) == LearningRates{3, 3, 1});
  CHECK(compute_learning_rates({{.match = "1.bias", .lr_scale = 3}}) == LearningRates{1, 3, 1});
  CHECK(compute_learning_rates({{.match = "*.weight", .lr_scale = 3}}) == LearningRates{3, 1, 3});
  CHECK(compute_learning_rates({{.role = Role::norm, .lr_scale = 3}}) == LearningRates{1, 1, 3});
  CHECK(compute_learning_rates(
            {{.lr_scale = 3, .frozen = true}, {.match = "1", .frozen = false}, {.match = "*.bias", .lr_scale = 5}}) ==
        LearningRates{3, 5, 0});
  CHECK_THROWS_ERROR(compute_learning_rates({{.match = "1", .role = Role::norm}}), "\"1\"", "role");
}

TEST_CASE("Elementwise: steps after the first make no system allocation") {
  const Parameters parameters{{"w", variable(randn({300, 300}))}};
  const Gradients gradients = backward(sum(square(parameters[0].value)));
  optim::AdamW adamw{{}, {.groups = {{.lr_scale = 2}}, .clip_norm = 1}};
  adamw.step(parameters, gradients);
  const std::size_t before = memory_stats().system_allocations;
  for (int step = 0; step < 10; ++step) adamw.step(parameters, gradients);
  CHECK(memory_stats().system_allocations == before);
}

TEST_CASE("Momentum: decaying state is flushed to zero instead of becoming denormal, on every thread") {
  run_with_threads(3, [] {
    const Parameters parameters{{"w", variable(zeros({40000}))}};
    const Tensor& w = parameters[0].value;
    optim::Momentum momentum;
    momentum.step(parameters, backward(sum(w)));
    const Gradients zero_gradients = backward(0 * sum(w));
    for (int step = 0; step < 850; ++step) momentum.step(parameters, zero_gradients);  // 0.1 * 0.9^850 is 1e-40
    CHECK(is_bitwise_equal(momentum.state_dict(parameters).back().value, zeros({40000})));
  });
}

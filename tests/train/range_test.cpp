#include "support/support.hpp"

namespace {

/// Counts its calls in a buffer, as batch statistics do.
struct Counter : nn::Layer {
  Tensor calls = zeros({});

  Tensor forward(const Tensor& x) const override {
    Tensor(calls).assign(calls + 1);
    return x;
  }
  void visit(nn::Visitor& visitor) override { visitor.buffer("calls", calls); }
};

data::InMemory make_linear_dataset(double scale) {
  const Tensor x = scale * sign(randn({500, 1}));
  return data::InMemory{x, 3 * x + 0.1 * scale * randn({500, 1})};
}

}  // namespace

TEST_CASE("range_test: suggests a learning rate below SGD's stability limit, at any scale of the problem") {
  for (const double scale : {0.5, 1.0, 30.0}) {
    seed(1);
    nn::Linear model{1, 1, {.bias = false}};
    const RangeTest curve =
        range_test(model, loss::MSE{}, optim::SGD{}, make_linear_dataset(scale), {.batch_size = 50});
    const double limit = 1 / (scale * scale);
    REQUIRE(curve.suggested);
    CHECK(*curve.suggested > limit / 200);
    CHECK(*curve.suggested < limit / 2);
    CHECK(curve.losses.size() == curve.rates.size());
    CHECK(curve.rates[0] == doctest::Approx(1e-6).scale(0));
    CHECK(curve.rates[10] / curve.rates[9] == doctest::Approx(std::pow(1e8, 1.0 / 199)));
    CHECK(curve.rates.back() > limit);
    CHECK(curve.rates.back() < 5 * limit);
    CHECK(contains_text(curve.plot().svg(), "suggested"));
  }
}

TEST_CASE("range_test: restores weights, buffers, modes and the RNG state, with every optimizer") {
  seed(1);
  const data::InMemory dataset = make_linear_dataset(1);
  nn::Sequential model{nn::Linear{1, 8}, nn::Dropout{0.1}, Counter{}, nn::Linear{8, 1}};
  model[1].eval();
  const StateDict before = take_snapshot(model);
  const std::uint64_t draws = random_state().draws;
  for (const std::string& name : optim::names()) {
    INFO(name);
    CHECK(range_test(model, loss::MSE{}, optim::make(name), dataset, {.to = 1e4}).suggested);
    // A learning rate so large that the loss overflows.
    CHECK(
        range_test(model, loss::MSE{}, optim::make(name), dataset, {.from = 1, .to = 1e300, .steps = 10}).rates.size() <
        10);
    CHECK(is_bitwise_equal(take_snapshot(model), before));
    CHECK((model.is_training() && !model[1].is_training()));
    CHECK(random_state().draws == draws);
  }
}

TEST_CASE("range_test: suggests no learning rate if the loss does not fall") {
  seed(1);
  nn::Linear model{1, 1};
  const RangeTest curve =
      range_test(model, loss::MSE{}, optim::SGD{}, make_linear_dataset(1), {.to = 1e-5, .batch_size = 50});
  CHECK(curve.rates.size() == 200);
  CHECK_FALSE(curve.suggested);
}

TEST_CASE("range_test: reports invalid data as an error, not as divergence") {
  seed(1);
  nn::Linear model{1, 2};
  const StateDict before = take_snapshot(model);
  const auto run = [&](const Tensor& x, const Tensor& y) {
    range_test(model, loss::CrossEntropy{}, optim::SGD{}, data::InMemory{x, y}, {.to = 1e-3, .batch_size = 1});
  };
  CHECK_THROWS_ERROR(run(ones({100, 1}), cat({zeros({99}, i64), make_labels({7})})), "label", "7");
  CHECK_THROWS_ERROR(run(cat({ones({99, 1}), full({1, 1}, NAN)}), zeros({100}, i64)), "nan");
  CHECK(is_bitwise_equal(take_snapshot(model), before));
  CHECK_THROWS_ERROR(range_test(model, loss::MSE{}, optim::SGD{}, make_linear_dataset(1), {.from = 1, .to = 0.1}),
                     "from", "below");
  CHECK_THROWS_ERROR(range_test(model, loss::MSE{}, optim::SGD{}, make_linear_dataset(1), {.steps = 1}), "steps");
}

// Weights and optimizer state never become infinite or NaN without an error.
#include <algorithm>
#include <cmath>

#include "support/support.hpp"

namespace {

StateDict copy_weights_and_state(const Optimizer& optimizer, const Parameters& parameters) {
  StateDict state = optimizer.state_dict(parameters);
  for (const auto& [name, value] : parameters) state.push_back({name, clone(detach(value))});
  return state;
}

bool is_finite(const Parameter& entry) { return !is_floating(entry.value.dtype()) || all_finite(entry.value); }

// Runs one step whose gradients are 1, except for `gradient` at the last element of the last parameter.
// Returns whether the step threw NonFinite, in which case it must have changed nothing.
bool is_step_rejected(Optimizer& optimizer, const Parameters& parameters, double gradient) {
  // ScheduleFree's first slot is scratch space, which every step overwrites in this way.
  optimizer.enter(Optimizer::Phase::training, parameters);
  optimizer.enter(Optimizer::Phase::evaluation, parameters);
  const StateDict before = copy_weights_and_state(optimizer, parameters);
  const Tensor& last = parameters.back().value;
  const Tensor coefficients =
      reshape(where(arange(last.numel()) < last.numel() - 1, ones({}, last.dtype()), gradient), last.shape());
  const auto compute_loss = [&] { return sum(parameters.front().value) + sum((last - detach(last)) * coefficients); };
  try {
    optimizer.step(parameters, compute_loss);
  } catch (const NonFinite& error) {
    CHECK(contains_text(error.what(), "The weights are unchanged"));
    CHECK(is_bitwise_equal(copy_weights_and_state(optimizer, parameters), before));
    return true;
  }
  CHECK(std::ranges::all_of(copy_weights_and_state(optimizer, parameters), is_finite));
  return false;
}

Parameters make_parameters(DType dtype = f32, const Shape& shape = {3, 7}) {
  return {{"first", variable(ones({2}, dtype))}, {"last", variable(ones(shape, dtype))}};
}

// Has no eps, so a zero gradient produces 0 / 0.
struct NormalizedRule {
  double lr = 0.1, weight_decay = 0;
  static constexpr auto name = "Normalized";

  template <class T>
  void update(const optim::Pass<T>& pass) const {
    pass([step_size = T(pass.lr)](T& w, T g, T& s) {
      s = g * g;
      w -= step_size * g / std::sqrt(s);
    });
  }
};

// The same rule on whole tensors.
struct NormalizedTensors final : Optimizer {
  NormalizedTensors() : Optimizer("NormalizedTensors", 0.1, 0, {}) {}
  std::string name() const override { return "NormalizedTensors"; }
  void update(const Update& update) override {
    update.state.slot(0).assign(square(update.gradient));
    update.state.weight.assign(update.state.weight - update.lr * update.gradient / sqrt(update.state.slot(0)));
  }
};

// Writes to the weights without `step`.
struct DividesByZero final : Optimizer {
  DividesByZero() : Optimizer("DividesByZero", 0.1, 0, {}) {}
  std::string name() const override { return "DividesByZero"; }
  void update(const Update& /*update*/) override {}
  void advance(const Parameters& parameters, const Evaluation& /*evaluation*/, FunctionRef<Evaluation()> /*evaluate*/,
               double /*factor*/) override {
    Tensor weight = parameters.back().value;
    weight.assign(detach(weight) / 0.0);
  }
};

}  // namespace

TEST_CASE("Optimizer::step: a large gradient is applied with finite results, or is rejected and changes nothing") {
  for (const std::string& name : optim::names()) {
    for (const auto& [dtype, gradient] :
         {std::pair{f32, 1.5e19}, {f32, -3e25}, {f32, 3e38}, {f64, 1e160}, {f64, 1e308}}) {
      INFO(name, " ", gradient);
      const Owned<Optimizer> optimizer = optim::make(name);
      const Parameters parameters = make_parameters(dtype);
      CHECK_FALSE(is_step_rejected(*optimizer, parameters, 1));
      for (int step = 0; step < 4; ++step) is_step_rejected(*optimizer, parameters, gradient);
      is_step_rejected(*optimizer, parameters, 1);
    }
  }
}

TEST_CASE("Optimizer::step rejects only the gradients that overflow in the rule") {
  for_each_simd([] {
    for (const Shape& shape : {Shape{1}, Shape{33}, Shape{201, 201}}) {
      optim::SGD sgd{{.lr = 1e-30}};
      const Parameters parameters = make_parameters(f32, shape);
      CHECK_FALSE(is_step_rejected(sgd, parameters, 5e29));
      CHECK(min(parameters.back().value).item() == doctest::Approx(0.5));

      optim::Adam adam, clipped{{}, {.clip_norm = 1}};
      CHECK(is_step_rejected(adam, parameters, 5e29));
      CHECK_FALSE(is_step_rejected(adam, parameters, 1e18));
      CHECK_FALSE(is_step_rejected(clipped, parameters, 5e29));
    }
  });
}

TEST_CASE("Optimizer::step rolls back an overflow caused by lr, weight decay or large weights") {
  for (const std::string& name : optim::names()) {
    for (const optim::MakeOptions& options :
         {optim::MakeOptions{.lr = 2e38}, {.lr = 1e300}, {.lr = 100, .weight_decay = 1}}) {
      INFO(name, " ", *options.lr);
      const Owned<Optimizer> optimizer = optim::make(name, options);
      const Parameters parameters = make_parameters();
      for (int step = 0; step < 40 && !is_step_rejected(*optimizer, parameters, 1);) ++step;
    }
  }
  optim::Adam adam{{.weight_decay = 0.1}};
  CHECK(is_step_rejected(adam, {{"weight", variable(full({2}, 1e30))}}, 1));
}

TEST_CASE("Optimizer::step with precomputed gradients rejects infinity and NaN, except in a frozen group") {
  for (const double non_finite : {HUGE_VAL, std::nan("")}) {
    const Parameters parameters = make_parameters();
    const Gradients gradients = backward(sum(parameters[0].value) + non_finite * sum(parameters[1].value));
    optim::Lion lion;
    const StateDict before = copy_weights_and_state(lion, parameters);
    CHECK_THROWS_WITH_AS(lion.step(parameters, gradients), doctest::Contains("gradient of \"last\""), NonFinite);
    CHECK(is_bitwise_equal(copy_weights_and_state(lion, parameters), before));
    lion.configure({.groups = {{.match = "last", .frozen = true}}});
    CHECK_NOTHROW(lion.step(parameters, gradients));
  }
}

TEST_CASE("Optimizer::step checks the results of a user-defined rule") {
  const auto check_rule = [](Optimizer&& optimizer, const Shape& shape) {
    const Parameters parameters = make_parameters(f32, shape);
    CHECK(is_step_rejected(optimizer, parameters, 1e20));
    // A plain Error, which is_step_rejected does not catch.
    CHECK_THROWS_ERROR(is_step_rejected(optimizer, parameters, 0), "\"last\"", "not finite",
                       "The weights have changed");
  };
  for_each_simd([&] {
    for (const Shape& shape : {Shape{5}, Shape{256, 256}}) {
      check_rule(optim::Elementwise<NormalizedRule>{}, shape);
      check_rule(NormalizedTensors{}, shape);
    }
  });
  DividesByZero optimizer;
  CHECK_THROWS_ERROR(is_step_rejected(optimizer, make_parameters(), 1), "\"last\"", "The weights have changed");
}

TEST_CASE("clip_norm and Muon normalize gradients whose norm exceeds the dtype's range") {
  for (const auto& [dtype, magnitude] : {std::pair{f32, 3e38}, {f64, 1.5e308}}) {
    const auto compute_step = [&](Optimizer&& optimizer, double scale) {
      const Tensor weight = variable(zeros({8, 8}, dtype));
      Gradients gradients;
      gradients.add(weight, scale * cast(sin(square(reshape(arange(64.0), {8, 8}))), dtype));
      optimizer.step({{"weight", weight}}, gradients);
      return weight;
    };
    const OptimizerOptions clip{.clip_norm = 1};
    CHECK(is_close(compute_step(optim::SGD{{.lr = 1}, clip}, magnitude), compute_step(optim::SGD{{.lr = 1}, clip}, 1)));
    const optim::MuonOptions rule{.lr = 1, .beta = 0};
    CHECK(is_close(compute_step(optim::Muon{rule}, magnitude), compute_step(optim::Muon{rule}, 1), 1e-4));
  }
}

TEST_CASE("LBFGS descends when the gradient's norm exceeds float32's range, and throws if it exceeds float64's") {
  const Tensor weight = variable(zeros({16}));
  const auto compute_loss = [&] { return 1e38 * sum(square(cast(weight, f64) - 1)); };
  optim::LBFGS{}.step({{"weight", weight}}, compute_loss);
  CHECK(is_close(weight, ones({16}), 1e-4));

  const Tensor double_weight = variable(zeros({2}, f64));
  CHECK_THROWS_AS(
      optim::LBFGS{}.step({{"weight", double_weight}}, [&] { return 1e200 * sum(square(double_weight - 1)); }),
      NonFinite);
}

TEST_CASE("Optimizer::step finds the state of each tensor in a reordered or shortened list") {
  Parameters parameters;
  for (int index = 0; index < 50; ++index) parameters.push_back({std::to_string(index), variable(zeros({}))});
  optim::Momentum optimizer{{.lr = 1, .beta = 0.5, .accumulate = true}};
  for (int step = 0; step < 3; ++step) {
    Gradients gradients;
    for (const auto& [name, value] : parameters) gradients.add(value, full({}, std::stoi(name)));
    optimizer.step(parameters, gradients);
    std::ranges::reverse(parameters);
    parameters.resize(parameters.size() - 7);
  }
  for (const auto& [name, value] : parameters) CHECK(value.item() == -(1 + 1.5 + 1.75) * std::stoi(name));
}

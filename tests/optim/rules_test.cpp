// Two steps of each rule, with expected values derived from its formula.
#include <cmath>

#include "../../benchmarks/adabelief.hpp"
#include "support/support.hpp"

namespace {

// Returns a weight that starts at 1, after steps with the gradients 2 and -1.
double run_two_steps(Optimizer&& optimizer) {
  const Tensor w = variable(ones({}, f64));
  for (const double gradient : {2.0, -1.0}) optimizer.step({{"w", w}}, backward(gradient * w));
  return w.item();
}

doctest::Approx approximate(double value) { return doctest::Approx(value).epsilon(1e-12); }

}  // namespace

TEST_CASE("SGD: subtracts the gradient plus weight decay") {
  CHECK(run_two_steps(optim::SGD{{.lr = 0.1}}) == approximate(0.9));
  CHECK(run_two_steps(optim::SGD{{.lr = 0.1, .weight_decay = 0.5}}) == approximate(0.75 - 0.1 * (-1 + 0.375)));
}

TEST_CASE("Momentum: each variant matches its formula") {
  CHECK(run_two_steps(optim::Momentum{{.lr = 1}}) == approximate(1 - 0.2 - 0.08));
  CHECK(run_two_steps(optim::Momentum{{.lr = 1, .accumulate = true}}) == approximate(1 - 2 - 0.8));
  CHECK(run_two_steps(optim::Momentum{{.lr = 1, .bias_correction = true}}) == approximate(1 - 2 - 0.08 / 0.19));
  CHECK(run_two_steps(optim::Momentum{{.lr = 1, .nesterov = true}}) == approximate(1 - (0.18 + 0.2) - (0.072 - 0.1)));
  CHECK(run_two_steps(optim::Momentum{{.lr = 1, .accumulate = true, .nesterov = true}}) ==
        approximate(1 - 3.8 - (0.72 - 1)));
}

TEST_CASE("RMSprop: each variant matches its formula") {
  using std::sqrt;
  CHECK(run_two_steps(optim::RMSprop{{.lr = 1, .eps = 0.1}}) == approximate(1 - 2 / sqrt(0.5) + 1 / sqrt(0.56)));
  CHECK(run_two_steps(optim::RMSprop{{.lr = 1, .eps = 0.1, .eps_inside_root = false}}) ==
        approximate(1 - 2 / (sqrt(0.4) + 0.1) + 1 / (sqrt(0.46) + 0.1)));
  CHECK(run_two_steps(optim::RMSprop{{.lr = 1, .eps = 0.1, .centered = true}}) ==
        approximate(1 - 2 / sqrt(0.46) + 1 / sqrt(0.5536)));
  CHECK(run_two_steps(optim::RMSprop{{.lr = 1, .eps = 0.1, .momentum = 0.5}}) ==
        approximate(1 - 3 / sqrt(0.5) + 1 / sqrt(0.56)));
}

TEST_CASE("Adam: each variant matches its formula") {
  using std::sqrt;
  const double v = 0.08 / 0.19;
  CHECK(run_two_steps(optim::Adam{{.lr = 1, .beta2 = 0.5, .eps = 0.1}}) ==
        approximate(1 - 2 / 2.1 - v / (sqrt(1.5 / 0.75) + 0.1)));
  CHECK(run_two_steps(optim::Adam{{.lr = 1, .beta2 = 0.5, .eps = 0.1, .amsgrad = true}}) ==
        approximate(1 - 2 / 2.1 - v / (sqrt(2 / 0.75) + 0.1)));
  CHECK(run_two_steps(optim::Adam{{.lr = 1, .beta2 = 0.5, .eps = 0.1, .eps_inside_root = true}}) ==
        approximate(1 - 2 / sqrt(4.1) - v / sqrt(2.1)));
}

TEST_CASE("Adagrad: divides by the square root of the sum of squared gradients") {
  CHECK(run_two_steps(optim::Adagrad{{.lr = 1, .eps = 0.1}}) == approximate(1 - 2 / 2.1 + 1 / (std::sqrt(5) + 0.1)));
  CHECK(run_two_steps(optim::Adagrad{{.lr = 1, .eps = 0.1, .initial_accumulator = 5}}) ==
        approximate(1 - 2 / 3.1 + 1 / (std::sqrt(10) + 0.1)));
}

TEST_CASE("Adam: the first step changes every weight by the learning rate, on each instruction set") {
  for_each_simd([] {
    const Parameters parameters{
        {"a", variable(zeros({3}))}, {"b", variable(zeros({131, 307}))}, {"c", variable(zeros({}))}};
    optim::Adam{{.lr = 0.25}}.step(parameters,
                                   backward(sum(parameters[0].value) + sum(parameters[1].value) + parameters[2].value));
    for (const auto& [name, value] : parameters) CHECK(is_close(value, full_like(value, -0.25)));
  });
}

TEST_CASE("Optimizer::step: the update count of a parameter that is unfrozen later starts at 1") {
  const Tensor early = variable(zeros({}));
  const Tensor late = variable(zeros({}));
  late.set_requires_grad(false);
  optim::Adam adam{{.lr = 0.25}};
  for (int step = 0; step < 5; ++step) {
    if (step == 4) late.set_requires_grad(true);
    adam.step({{"early", early}, {"late", late}, {"early again", early}}, backward(early + late));
  }
  CHECK(is_close(stack({early, late}), make_doubles({2}, {-1.25, -0.25})));
}

TEST_CASE("Optimizer::step: a gradient in another memory layout updates the corresponding elements") {
  const Tensor w = variable(zeros({2, 3}));
  const Tensor gradient = reshape(arange(6.0), {3, 2});
  optim::SGD{{.lr = 1}}.step({{"w", w}}, backward(sum(gradient * transpose(w))));
  CHECK(is_close(w, -transpose(gradient)));
}

TEST_CASE("eps: a value that underflows float32 still prevents 0 / 0") {
  const auto step_with_zero_gradient = [](Optimizer&& optimizer) {
    const Tensor w = variable(ones({2, 2}));
    optimizer.step({{"w", w}}, backward(0 * sum(w)));
    return sum(w).item();
  };
  CHECK(step_with_zero_gradient(optim::Adam{{.eps = 1e-50}}) == 4);
  CHECK(step_with_zero_gradient(optim::RMSprop{{.eps = 1e-50}}) == 4);
  CHECK(step_with_zero_gradient(optim::Adamax{{.eps = 1e-50}}) == 4);
  CHECK(step_with_zero_gradient(optim::Adadelta{{.eps = 1e-50}}) == 4);
  CHECK(step_with_zero_gradient(optim::Muon{{.eps = 1e-50}}) == 4);
}

TEST_CASE("Optimizer::step: rejects a tensor that is not a variable") {
  CHECK_THROWS_ERROR(optim::SGD{}.step({{"w", ones({1})}}, Gradients{}), "\"w\"", "variable()");
}

TEST_CASE("Elementwise: a user-defined rule gets state, groups and clipping") {
  const double v = 0.08 / 0.19, s = (0.999 * 0.001 * 1.8 * 1.8 + 0.001 * 1.08 * 1.08) / (1 - 0.999 * 0.999);
  CHECK(run_two_steps(AdaBelief{{.lr = 2}, {.groups = {{.lr_scale = 0.5}}}}) ==
        doctest::Approx(1 - 2 / 1.8 - v / std::sqrt(s)));
  CHECK(run_two_steps(AdaBelief{{.lr = 1}, {.clip_value = 1}}) != doctest::Approx(run_two_steps(AdaBelief{{.lr = 1}})));
}

TEST_CASE("Optimizer::step: rejects a stale parameter list and a non-finite loss") {
  nn::Linear model{2, 1};
  const Parameters stale = model.parameters();
  model.to(f64);
  const StateDict before = take_snapshot(model);
  optim::Adam adam;
  CHECK_THROWS_ERROR(adam.step(stale, backward(sum(model(ones({2}, f64))))), "Adam", "none of these parameters");
  CHECK_THROWS_ERROR(adam.step(model.parameters(), [&] { return sum(model(full({2}, NAN, f64))); }), "nan",
                     "\"weight\"");
  CHECK(is_bitwise_equal(model.state_dict(), before));
}

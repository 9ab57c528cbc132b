#include <rapidcheck.h>

#include <sstream>

#include <luge/xtensor.hpp>

#include "support/support.hpp"

namespace {

// Runs a RapidCheck property from a fixed seed. A failure shows the shrunk counterexample.
void check_property(const std::function<void()>& property) {
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = 200;
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  CHECK_MESSAGE(result.is<rc::detail::SuccessResult>(), message.str());
}

Index generate_index(Index bound) { return *rc::gen::resize(100, rc::gen::inRange<Index>(0, bound)); }

Shape generate_shape(Index max_size) {
  Shape shape;
  for (Index rank = generate_index(5); rank > 0; --rank) shape.push_back(1 + generate_index(max_size));
  return shape;
}

// Random values, in a random memory layout, of a shape that broadcasts to `full_shape`.
Tensor generate_operand(const Shape& full_shape) {
  Shape shape;
  for (auto axis = static_cast<int>(generate_index(3) == 0 ? generate_index(full_shape.rank() + 1) : 0);
       axis < full_shape.rank(); ++axis)
    shape.push_back(generate_index(4) == 0 ? 1 : full_shape[axis]);
  seed(generate_index(1000));
  AxisOrder order;
  std::ranges::copy(randperm(shape.rank()).to_vector<Index>(), order.axes.begin());
  Tensor x = Tensor::empty(shape, f64, order);
  x.assign(randn(shape, f64));
  return x;
}

}  // namespace

TEST_CASE("operator-, sum: broadcasting and reduction match xtensor in any memory layout") {
  check_property([] {
    const Shape full_shape = generate_shape(9);
    const Tensor a = generate_operand(full_shape), b = generate_operand(full_shape);
    const xt::xarray<double> expected = to_xtensor<double>(a) - to_xtensor<double>(b);
    const Tensor difference = a - b;
    RC_ASSERT(is_bitwise_equal(difference, from_xtensor(expected)).failure == "");

    Axes axes;
    for (int axis = 0; axis < difference.rank(); ++axis) {
      if (generate_index(2) == 0) axes.push_back(axis);
    }
    if (axes.rank() == 0) return;
    const xt::xarray<double> sums = xt::sum(expected, std::vector<std::size_t>(axes.begin(), axes.end()));
    RC_ASSERT(is_close(sum(difference, axes), from_xtensor(sums), 1e-12).failure == "");
  });
}

TEST_CASE("gradcheck: random graphs pass at first and second order") {
  using BinaryOp = Tensor (*)(const Tensor&, const Tensor&);
  static const std::vector<BinaryOp> ops{
      [](const Tensor& a, const Tensor& b) { return a + b; },
      [](const Tensor& a, const Tensor& b) { return a - sin(b); },
      [](const Tensor& a, const Tensor& b) { return tanh(a * b); },
      [](const Tensor& a, const Tensor& b) { return a / (2 + square(b)); },
      [](const Tensor& a, const Tensor& b) { return sigmoid(a) * mean(b); },
      [](const Tensor& a, const Tensor& b) { return b.rank() == 0 ? a : a + softmax(b, 0); },
      [](const Tensor& a, const Tensor& b) { return b.rank() == 0 ? a : a * cos(slice(b, -1, -1)); },
      [](const Tensor& a, const Tensor& b) {
        return b.rank() < 2 ? a : a + tanh(matmul(b, matmul(transpose(b), b)) / 9);
      },
  };
  check_property([] {
    const Shape full_shape = generate_shape(3);
    const Tensors inputs{generate_operand(full_shape), generate_operand(full_shape)};
    std::vector<std::array<Index, 3>> program;
    for (Index length = 1 + generate_index(6), value_count = 2; length > 0; --length, ++value_count)
      program.push_back({generate_index(std::ssize(ops)), generate_index(value_count), generate_index(value_count)});
    const auto run = [&](Tensors values) {
      for (const auto& [op, a, b] : program) values.push_back(ops[op](values[a], values[b]));
      return mean(values.back() + values[values.size() - 2]);
    };
    RC_ASSERT(gradcheck(run, inputs, {.order = 2}).mismatch == "");
  });
}

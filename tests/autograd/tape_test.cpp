#include <thread>

#include "support/support.hpp"

namespace {

Tensor make_scalar(double value) { return variable(full({}, value, f64)); }

}  // namespace

TEST_CASE("backward: gradients of broadcast operands have the operands' shapes") {
  const Tensor a = variable(zeros({2, 1})), b = variable(zeros({1, 3}));
  const Gradients gradients = backward(sum(a + b));
  CHECK(is_bitwise_equal(gradients[a], full({2, 1}, 3)));
  CHECK(is_bitwise_equal(gradients[b], full({1, 3}, 2)));
}

TEST_CASE("grad: computes higher-order derivatives until they vanish") {
  const Tensor x = make_scalar(2);
  Tensor y = pow(x, 3);
  for (const double expected : {12, 12, 6, 0, 0}) {
    y = grad(y, x);
    CHECK(y.item() == expected);
  }
}

TEST_CASE("grad: accepts intermediate results, several targets and weights") {
  const Tensor x = variable(make_doubles({2}, {1, 2})), unused = make_scalar(1);
  const Tensor hidden = 3 * x;
  const Tensors gradients = grad(square(hidden), {hidden, x, unused}, make_doubles({2}, {1, 10}));
  CHECK(is_close(gradients[0], make_doubles({2}, {6, 120})));
  CHECK(is_close(gradients[1], make_doubles({2}, {18, 360})));
  CHECK(gradients[2].item() == 0);
}

TEST_CASE("NoGrad, detach and set_requires_grad: exclude tensors from the tape") {
  const Tensor x = make_scalar(3), w = make_scalar(5);
  CHECK(backward(x * detach(x))[x].item() == 3);
  {
    const NoGrad guard;
    CHECK_THROWS_ERROR(backward(x * x), "not on the tape");
  }
  w.set_requires_grad(false);
  CHECK_THROWS_ERROR(backward(x * w)[w], "frozen");
  CHECK_THROWS_ERROR(backward(x * ones({2}, f64)), "one element", "[2]");
  CHECK_THROWS_ERROR(grad(x * x, detach(x)), "variable()");
}

TEST_CASE("backward: throws if a saved tensor was modified in place") {
  Tensor x = ones({2});
  Tensor w = variable(ones({2}));
  const Tensor y = sum(x * w);
  slice(x, 0, 1).assign(zeros({1}));
  CHECK_THROWS_ERROR(backward(y), "mul", "modified in place");

  const Tensor z = exp(w);
  CHECK_THROWS_ERROR(Tensor(z).edit<float>(), "cannot be modified in place");
  detach(z).edit<float>()[0] = 0;
  CHECK_THROWS_ERROR(backward(sum(z)), "exp", "modified in place");
  CHECK_THROWS_ERROR(w -= 1, "assign()");
}

TEST_CASE("backward: frees the graph, whereas grad retains it") {
  const Tensor x = make_scalar(3);
  const Tensor y = x * x;
  CHECK(grad(y, x).item() == 6);
  CHECK(backward(y)[x].item() == 6);
  CHECK_THROWS_ERROR(backward(y), "already freed by backward");
}

TEST_CASE("backward: gradients share no memory") {
  const Tensor a = variable(zeros({2})), b = variable(zeros({2}));
  const Gradients gradients = backward(sum(a + b));
  CHECK(gradients[a].data<float>() != gradients[b].data<float>());
}

TEST_CASE("backward: a chain of a million ops is differentiated and destroyed without a stack overflow") {
  const Tensor x = make_scalar(0);
  const auto build_chain = [&] {
    Tensor y = x * 1;
    for (int index = 0; index < 1'000'000; ++index) y = y + x;
    return y;
  };
  build_chain();
  CHECK(backward(build_chain())[x].item() == 1'000'001);
  release_memory();
}

TEST_CASE("backward: buffer reuse does not change the gradients of a deep residual network") {
  seed(1);
  const Tensor x = variable(randn({3, 4}, f64)), w = variable(0.3 * randn({4, 4}, f64));
  const auto compute_loss = [](const Tensors& in) {
    Tensor y = in[0];
    for (int layer = 0; layer < 30; ++layer) y = y + 0.1 * tanh(matmul(y, in[1]));
    return sum(square(y));
  };
  const Tensors recorded = grad(compute_loss({x, w}), {x, w});  // recorded gradients are never accumulated in place
  const Gradients reused = backward(compute_loss({x, w}));
  CHECK(is_close(reused[x], recorded[0], 1e-13));
  CHECK(is_close(reused[w], recorded[1], 1e-13));
  CHECK(has_passed(gradcheck(compute_loss, {x, w})));
}

TEST_CASE("backward: threads can differentiate through the same variable concurrently") {
  const Tensor w = make_scalar(1);
  std::array<double, 4> totals{};
  std::vector<std::thread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      for (int iteration = 0; iteration < 1000; ++iteration) totals[id] += backward(id * w * w)[w].item();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK((totals == std::array<double, 4>{0, 2000, 4000, 6000}));
}

TEST_CASE("record: a custom op is differentiable, and errors in its gradient function are detected") {
  const Tensors x{make_doubles({2}, {0.5, -2})};
  const auto make_cube_op = [](auto gradient) {
    return [=](const Tensors& in) { return record("cube", pow(detach(in[0]), 3), {in[0]}, gradient); };
  };
  const auto correct = make_cube_op([](Pullback& p) { p.give(0, 3 * p.grad() * square(p.input(0))); });
  CHECK(has_passed(gradcheck(correct, x, {.order = 3})));

  const auto incorrect = make_cube_op([](Pullback& p) { p.give(0, 3.001 * p.grad() * square(p.input(0))); });
  CHECK(gradcheck(incorrect, x).mismatch.starts_with("order 1, input 0, element 0"));
  const auto first_order_only = make_cube_op([](Pullback& p) { p.give(0, 3 * p.grad() * square(detach(p.input(0)))); });
  CHECK(gradcheck(first_order_only, x, {.order = 2}).mismatch.starts_with("order 2"));

  CHECK_THROWS_ERROR(gradcheck(make_cube_op([](Pullback&) {}), x), "cube", "no derivative");
  CHECK_THROWS_ERROR(gradcheck(make_cube_op([](Pullback& p) { p.give(0, sum(p.grad())); }), x), "cube",
                     "must be float64 [2]");
  CHECK_THROWS_ERROR(gradcheck(correct, {ones({2})}), "float64");

  // The function captures `w`, as a module captures its parameters, and ignores its arguments.
  const Tensor w = variable(x[0]);
  CHECK(has_passed(gradcheck([&](const Tensors&) { return w * w; }, {w}, {.order = 2})));
  CHECK(gradcheck([&](const Tensors&) { return w * detach(w); }, {w}).mismatch.starts_with("order 1, input 0"));
  CHECK(is_close(w, x[0], 0));
}

TEST_CASE("GradientHook: is called when a gradient is complete, before the backward calls of earlier layers") {
  const Tensor a = variable(make_doubles({}, {2})), b = variable(make_doubles({}, {3})),
               c = variable(make_doubles({}, {5})), tied = variable(make_doubles({}, {7}));
  std::string events;
  const auto record_marker = [&](char marker, const Tensor& x) {
    return record("mark", detach(x), {x}, [&events, marker](Pullback& p) {
      events += marker;
      p.give(0, p.grad());
    });
  };
  // `b` and `c` are left operands, so a depth-first search from the loss visits them before the rest of the graph.
  const Tensor loss =
      square(c) * record_marker('3', b * record_marker('2', tied * record_marker('1', a * record_marker('0', tied))));
  std::vector<double> hook_values;
  const Gradients gradients = backward(loss, [&](const Tensor& x, const Tensor& gradient) {
    events += x.is(a) ? 'a' : x.is(b) ? 'b' : x.is(c) ? 'c' : 't';
    hook_values.push_back(gradient.item());
  });
  CHECK(events == "3cb21a0t");
  CHECK((hook_values == std::vector<double>{10 * 3 * 49 * 2, 25 * 49 * 2, 25 * 3 * 49, 25 * 3 * 14 * 2}));
  CHECK(gradients[tied].item() == hook_values.back());
}

TEST_CASE("slice: the gradients of many overlapping slices are summed") {
  const Tensor x = variable(ones({3, 40, 2}, f64));
  const auto record_slices = [&] {
    Tensor total = zeros({}, f64);
    for (Index start = 0; start < 39; ++start) total = total + sum(slice(x, 1, start, start + 2)) * start;
    return total;
  };
  const Tensor gradient = backward(record_slices())[x];
  // Index i is in the slices that start at i - 1 and at i.
  Tensor expected = 2 * arange(0, 40, 1, f64) - 1;
  expected.edit<double>().front() = 0;
  expected.edit<double>().back() = 38;
  CHECK(is_close(gradient, broadcast_to(unsqueeze(expected, 1), x.shape()), 0));
}

// Calls that would lose a write or return an incorrect zero gradient, and similar calls that are valid.
#include <thread>

#include "autograd/no_tape.hpp"
#include "support/support.hpp"

static_assert(!std::is_assignable_v<Tensor, const Tensor&> && !std::is_assignable_v<Tensor, Tensor>);
static_assert(std::copyable<Tensor> && std::is_nothrow_move_assignable_v<Tensor>);

TEST_CASE("assign: rejects a temporary copy, and any view of one") {
  const Tensor x = zeros({3, 2}), rows = make_labels({2, 0});
  CHECK_THROWS_ERROR(cast(x, f64).assign(ones({3, 2}, f64)), "temporary", "copy", "where()");
  CHECK_THROWS_ERROR(contiguous(transpose(x)).assign(ones({2, 3})), "temporary");
  CHECK_THROWS_ERROR(broadcast_to(x, {1, 3, 2}).edit<float>(), "temporary");
  CHECK_THROWS_ERROR(cat({x, x}).mutable_data<float>(), "temporary");
  CHECK_THROWS_ERROR(select(index_select(x, 0, rows), 0, 0).assign(ones({2})), "temporary");
  CHECK_THROWS_ERROR(unsqueeze(transpose(slice(x + 1, 0, 0, 1)), 0).edit<float>(), "temporary");
  CHECK_THROWS_ERROR(flatten(permute(clone(x), {0, 1})).edit<float>(), "temporary");
  CHECK_THROWS_ERROR(detach(index_select(variable(x), 0, rows)).assign(ones({2, 2})), "temporary");
  CHECK(sum(x).item() == 0);
}

TEST_CASE("assign: writes through temporary views") {
  const Tensor x = zeros({3, 2}), weight = variable(zeros({2}));
  select(reshape(x, {2, 3}), 0, 1).assign(ones({3}));
  flatten(slice(x, 0, 0, 1)).edit<float>()[0] = 5;
  CHECK(is_bitwise_equal(x, tensor<float>({3, 2}, {5, 0, 0, 1, 1, 1})));
  detach(weight).assign(ones({2}));
  CHECK(sum(weight).item() == 2);
}

TEST_CASE("reshape: rejects writes if it copied a tensor that is still reachable") {
  const Tensor x = zeros({2, 3});
  Tensor flat = flatten(transpose(x));
  CHECK_THROWS_ERROR(flat.assign(ones({6})), "reshape", "copy");
  CHECK_THROWS_ERROR(slice(flat, 0, 2).edit<float>(), "reshape", "copy");
  Tensor unshared = flatten(transpose(zeros({2, 3}))), leaf = variable(flatten(transpose(x)));
  CHECK_NOTHROW(unshared.assign(ones({6})));
  CHECK_NOTHROW(leaf.assign(ones({6})));
}

TEST_CASE("grad: rejects a rearrangement that the output was not computed from") {
  const Tensor points = variable(make_doubles({2, 2}, {1, 2, 3, 4})), hidden = tanh(points),
               unused_column = select(points, 1, 0);
  const Tensor y = sum(square(hidden));
  for (const Tensor& x : {unused_column, flatten(points), cast(points, f32), transpose(hidden),
                          slice(points, 0, 0, 2, 2), stack({points, hidden})}) {
    CHECK_THROWS_ERROR(grad(y, x), "not computed from x", "Take x first");
  }
  CHECK_THROWS_ERROR(grad(sum(unused_column), select(points, 1, 0)), "not computed from x");
  CHECK_THROWS_ERROR(jacobian(hidden, flatten(points)), "not computed from x");
}

TEST_CASE("grad: returns zero for unused tensors and for derivatives that vanish") {
  const Tensor points = variable(make_doubles({2, 2}, {1, 2, 3, 4})), unused = variable(ones({2}, f64));
  const Tensor x = select(points, 1, 0), t = select(points, 1, 1), expected = zeros({2}, f64);
  CHECK(is_close(grad(sum(sin(x)), t), expected));
  CHECK(is_close(grad(sum(x), unused), expected));
  CHECK(is_close(grad(sum(x), slice(unused, 0, 0)), expected));
  CHECK(is_close(grad(sum(grad(sum(x * t), x)), x), expected));
  CHECK(is_close(grad(sum(grad(sum(square(x) + square(t)), x)), t), expected));
  CHECK(is_close(hessian(sum(3 * x), x), zeros({2, 2})));
}

TEST_CASE("grad: under NoGrad, returns the correct gradient or throws") {
  const Tensor x = variable(full({}, 3)), y = square(x);
  const NoGrad guard;
  CHECK(grad(y, x).item() == 6);
  CHECK_THROWS_ERROR(grad(square(x), x), "NoGrad");
  CHECK_THROWS_ERROR(hessian(y, x), "NoGrad");
}

TEST_CASE("NoGrad: applies in every task of parallel_tasks") {
  run_with_threads(2, [] {
    const NoGrad guard;
    std::atomic<int> recording_count = 0;
    parallel_tasks(64, [&](Index) {
      std::this_thread::yield();
      recording_count += is_recording() ? 1 : 0;
    });
    CHECK(recording_count == 0);
  });
}

TEST_CASE("try_without_tape: returns false for a function that differentiates") {
  const Tensor x = variable(ones({2}));
  CHECK(detail::try_without_tape([&] { CHECK_FALSE(sum(x).requires_grad()); }));
  CHECK_FALSE(detail::try_without_tape([&] { backward(sum(x)); }));
  CHECK_FALSE(detail::try_without_tape([&] {
    const Tensor y = square(x);
    const std::jthread worker{[&] { CHECK_THROWS_ERROR(jacobian(y, x), "not on the tape"); }};
  }));
  CHECK_THROWS_ERROR(detail::try_without_tape([&] { matmul(x, ones({3})); }), "matmul");
}

TEST_CASE("gradcheck: checks or rejects an input that the function captures") {
  const Tensor frozen = variable(randn({3}, f64)), constant = randn({3}, f64);
  frozen.set_requires_grad(false);
  CHECK(has_passed(gradcheck([&](const Tensors&) { return sin(frozen); }, {frozen})));
  CHECK_FALSE(gradcheck([&](const Tensors&) { return frozen * detach(frozen); }, {frozen}));
  CHECK_FALSE(frozen.requires_grad());
  CHECK_THROWS_ERROR(gradcheck([&](const Tensors&) { return sin(constant); }, {constant}), "input 0", "variable()");
  CHECK(has_passed(gradcheck([](const Tensors& in) { return sin(in[0]); }, {clone(constant), constant})));
}

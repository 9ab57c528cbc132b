// Compares the fused kernels with primitive ops, at sizes that exercise their blocking and multithreading.
#include <cmath>

#include "support/support.hpp"

namespace {

using Function = FunctionRef<Tensor(const Tensors&)>;

// Returns the output, followed by the gradient of each input.
Tensors evaluate(Function function, Tensors inputs, DType dtype, bool create_graph = false) {
  for (Tensor& x : inputs) x = variable(cast(x, dtype));
  const Tensor y = function(inputs);
  const Tensor loss = sum(flatten(y) * cast(cos(square(arange(y.numel(), f64))), dtype));  // aperiodic weights
  Tensors results{detach(y)};
  const Gradients gradients = create_graph ? Gradients{} : backward(loss);
  for (const Tensor& x : inputs) results.push_back(create_graph ? grad(loss, x) : gradients[x]);
  return results;
}

// Without `reference`, the expected gradients are those that `grad` computes through the op's decomposition.
void check_fused(Function fused, const Tensors& inputs, Function reference = {}) {
  const Tensors expected = evaluate(reference ? reference : fused, inputs, f64, true);
  const auto check = [&](const Tensors& actual, double tolerance) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const Tensor scale = max(abs(detach(expected[i])));
      CHECK_MESSAGE(is_close(cast(actual[i], f64) / scale, expected[i] / scale, tolerance), "result ", i);
    }
  };
  for_each_simd([&] {
    check(evaluate(fused, inputs, f64), 1e-12);
    check(evaluate(fused, inputs, f32), 2e-5);
  });
  Tensors single_threaded, multi_threaded;
  run_with_threads(1, [&] { single_threaded = evaluate(fused, inputs, f32); });
  run_with_threads(3, [&] { multi_threaded = evaluate(fused, inputs, f32); });
  for (std::size_t i = 0; i < single_threaded.size(); ++i)
    CHECK(is_bitwise_equal(multi_threaded[i], single_threaded[i]));
}

Tensor make_noise(const Shape& shape) { return randn(shape, f64); }

// One matrix multiplication per kernel tap, on shifted slices of the padded input.
Tensor reference_conv(Tensor x, const Tensor& w, const Tensor& bias, const ConvOptions& options) {
  for (const int axis : {2, 3}) {
    const Tensor padding = zeros(x.shape().with(axis, options.padding.width), f64);
    x = cat({padding, x, padding}, axis);
  }
  const auto slice_for_tap = [&](const Tensor& input, int axis, Index tap) {
    return slice(input, axis, tap * options.dilation.width,
                 input.size(axis) - (w.size(axis) - 1 - tap) * options.dilation.width, options.stride.width);
  };
  Tensor y = reshape(bias, {-1, 1, 1});
  for (Index ky = 0; ky < w.size(2); ++ky) {
    for (Index kx = 0; kx < w.size(3); ++kx) {
      const Tensor part = slice_for_tap(slice_for_tap(x, 2, ky), 3, kx);
      const Tensor taps = reshape(select(select(w, 3, kx), 2, ky), {options.groups, -1, w.size(1)});
      y = y + reshape(matmul(taps, reshape(part, {x.size(0), options.groups, w.size(1), -1})),
                      part.shape().with(1, w.size(0)));
    }
  }
  return y;
}

}  // namespace

TEST_CASE("conv2d: matches the reference with many channels, large images and long rows") {
  seed(1);
  struct Case {
    Shape input, weight;
    ConvOptions options;
  };
  for (const Case& c :
       {Case{{5, 19, 9, 11}, {83, 19, 3, 3}, {.padding = 1}}, Case{{2, 3, 47, 31}, {32, 3, 3, 2}, {}},
        Case{{1, 2, 3, 1003}, {5, 2, 2, 5}, {.stride = 2, .padding = 2}},
        Case{{2, 241, 5, 4}, {67, 241, 3, 3}, {.padding = 1}}, Case{{3, 10, 27, 23}, {7, 10, 1, 1}, {}},
        Case{{3, 2, 9, 24}, {3, 2, 2, 3}, {.stride = 2, .padding = 1}}, Case{{2, 5, 4, 14}, {1, 5, 3, 3}, {}},
        Case{{2, 34, 7, 7}, {134, 17, 2, 2}, {.dilation = 2, .groups = 2}},
        Case{{3, 21, 25, 23}, {21, 1, 3, 3}, {.padding = 1, .groups = 21}},
        // Batch-last layout.
        Case{{32, 1, 13, 12}, {3, 1, 5, 5}, {.padding = 2}}, Case{{29, 5, 4, 37}, {7, 5, 2, 3}, {.padding = 3}},
        Case{{77, 3, 9, 8}, {2, 3, 3, 4}, {}},
        // Winograd.
        Case{{3, 17, 12, 13}, {35, 17, 3, 3}, {}}, Case{{2, 128, 8, 9}, {128, 128, 3, 3}, {.padding = 3}},
        Case{{9, 16, 31, 32}, {16, 16, 3, 3}, {.padding = 1}}}) {
    INFO(c.weight);
    check_fused([&](const Tensors& x) { return conv2d(x[0], x[1], x[2], c.options); },
                {make_noise(c.input), make_noise(c.weight), make_noise(c.weight[0])},
                [&](const Tensors& x) { return reference_conv(x[0], x[1], x[2], c.options); });
  }
}

TEST_CASE("linear: matches the reference for small and large batches") {
  seed(5);
  for (const Shape& sizes : {Shape{45, 211, 167}, Shape{2051, 37, 29}}) {
    check_fused([](const Tensors& x) { return linear(x[0], x[1], x[2], Activation::sigmoid); },
                {make_noise({sizes[0], sizes[1]}), 0.1 * make_noise({sizes[2], sizes[1]}), make_noise(sizes[2])},
                [](const Tensors& x) { return sigmoid(matmul(x[0], transpose(x[1])) + x[2]); });
  }
}

TEST_CASE("backward: does not overwrite a tensor that is still referenced") {
  const Tensor x = variable(randn({3, 2, 4, 4}));
  const Tensor hidden = nn::Conv2d{2, 3}(x);
  const Tensor before = clone(detach(hidden));
  backward(sum(square(nn::BatchNorm2d{3}(hidden))));
  CHECK(is_bitwise_equal(hidden, before));
}

TEST_CASE("batch_norm, layer_norm, pooling: match the reference for many rows, each layout and a nonzero mean") {
  seed(2);
  const auto standardize = [](const Tensor& x, const Axes& axes) {
    return (x - mean(x, axes, {.keepdim = true})) / sqrt(var(x, axes, {.correction = 0, .keepdim = true}) + 1e-5);
  };
  // The last column is in no window.
  const auto reference_max_pool = [](const Tensor& x) {
    return max(reshape(slice(x, 3, 0, -1), {x.size(0), x.size(1), -1, 2, x.size(3) / 2, 2}), {3, 5});
  };
  const auto to_batch_last = [](const Tensor& x) {
    return permute(contiguous(permute(x, {2, 3, 1, 0})), {3, 2, 0, 1});
  };
  for (const Shape& shape : {Shape{9, 37, 14, 11}, {7, 3, 54, 41}, {19, 5, 26, 23}, {1, 9, 70, 61}}) {
    INFO(shape);
    const auto apply_layout = [&](const Tensor& x) { return shape[0] == 19 ? to_batch_last(x) : x; };
    for (const bool pool : {false, true}) {
      check_fused(
          [&](const Tensors& x) {
            return batch_norm(apply_layout(x[0]), zeros_like(x[1]), ones_like(x[1]), x[1], x[2],
                              {.training = true,
                               .activation = Activation::tanh,
                               .max_pool = pool ? std::optional(PoolOptions{}) : std::nullopt});
          },
          {make_noise(shape) + 5, make_noise({shape[1]}), make_noise({shape[1]})},
          [&](const Tensors& x) {
            const Tensor y = tanh(standardize(x[0], {0, 2, 3}) * reshape(x[1], {-1, 1, 1}) + reshape(x[2], {-1, 1, 1}));
            return pool ? reference_max_pool(y) : y;
          });
    }
    // Overlapping windows, compared with the nine shifted images.
    const auto stack_shifts = [](const Tensor& x) {
      Tensors shifts;
      for (Index i = 0; i < 9; ++i)
        shifts.push_back(slice(slice(x, 2, i / 3, x.size(2) - 2 + i / 3, 2), 3, i % 3, x.size(3) - 2 + i % 3, 2));
      return stack(shifts);
    };
    const Tensor distinct_values = cast(reshape(randperm(shape.numel()), shape), f64);  // no ties, in float32 either
    check_fused(
        [&](const Tensors& x) {
          const PoolOptions window{.kernel = 3, .stride = 2};
          return max_pool2d(apply_layout(x[0]), window) + avg_pool2d(apply_layout(x[0]), window);
        },
        {distinct_values}, [&](const Tensors& x) { return max(stack_shifts(x[0]), 0) + mean(stack_shifts(x[0]), 0); });
  }
  for (const Shape& shape : {Shape{701, 45}, Shape{11, 4099}}) {
    check_fused([](const Tensors& x) { return layer_norm(x[0], x[1].shape(), x[1], x[2]); },
                {make_noise(shape) + 5, make_noise(shape[1]), make_noise(shape[1])},
                [&](const Tensors& x) { return standardize(x[0], 1) * x[1] + x[2]; });
  }
}

TEST_CASE("scaled_dot_product_attention: matches the reference over many query blocks") {
  seed(3);
  for (const Index keys : {37, 150}) {
    const Tensor mask = (rand({3, 1, 1, keys}) < 0.8) | (arange(keys) == 0);
    const Tensor allowed = mask & (arange(keys) <= unsqueeze(arange(101), 1));
    check_fused(
        [&](const Tensors& x) {
          return scaled_dot_product_attention(transpose(x[0], 1, 2), x[1], x[2],
                                              {.mask = mask, .causal = true, .alignment = CausalAlignment::upper_left});
        },
        {make_noise({3, 101, 2, 19}), make_noise({3, 2, keys, 19}), make_noise({3, 2, keys, 70})},
        [&](const Tensors& x) {
          return matmul(
              softmax(where(allowed, matmul(transpose(x[0], 1, 2), transpose(x[1])) / std::sqrt(19), -INFINITY)), x[2]);
        });
  }
}

TEST_CASE("scaled_dot_product_attention: the causal mask follows the alignment option") {
  for (const Index keys : {5, 70}) {
    const Tensors inputs{make_noise({2, 40, 3}), make_noise({2, keys, 3}), make_noise({2, keys, 4})};
    const Tensor allowed = arange(keys) - keys <= unsqueeze(arange(40) - 40, 1);
    const auto attend_lower_right = [](const Tensors& x) {
      return scaled_dot_product_attention(x[0], x[1], x[2],
                                          {.causal = true, .alignment = CausalAlignment::lower_right});
    };
    check_fused(attend_lower_right, inputs,
                [&](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2], {.mask = allowed}); });
    check_fused(attend_lower_right, inputs);
    CHECK_THROWS_ERROR(scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], {.causal = true}), "40 queries",
                       "lower_right");
  }
  const nn::MultiheadAttention attention{4, 2};
  const Tensor x = randn({2, 6, 4}), last = slice(x, 1, 4);
  CHECK(is_close(attention(last, x, x, {.causal = true, .alignment = CausalAlignment::lower_right}),
                 slice(attention(x, {.causal = true}), 1, 4)));
  CHECK_THROWS_ERROR(attention(last, x, x, {.causal = true}), "alignment");
}

TEST_CASE("scaled_dot_product_attention: uses the same mask as dropout") {
  const Tensor allowed = arange(150) <= unsqueeze(arange(150), 1);
  const auto fused = [](const Tensors& x) {
    seed(5);
    return scaled_dot_product_attention(x[0], x[1], x[2], {.dropout = 0.25, .causal = true, .scale = 1});
  };
  const Tensors inputs{make_noise({2, 3, 150, 4}), make_noise({2, 3, 150, 4}), make_noise({2, 3, 150, 5})};
  check_fused(fused, inputs);
  check_fused(fused, inputs, [&](const Tensors& x) {
    seed(5);
    return matmul(dropout(softmax(where(allowed, matmul(x[0], transpose(x[1])), -INFINITY)), 0.25), x[2]);
  });
}

TEST_CASE("recurrent: matches its decomposition for large batches and hidden sizes") {
  seed(4);
  for (const Cell cell : {Cell::tanh, Cell::gru, Cell::lstm}) {
    for (const auto& [batch, size] : {std::pair<Index, Index>{41, 37}, {2, 261}}) {
      const Index width = gate_count(cell) * size;
      const Tensor lengths = randint(0, 5, {batch}) + (arange(batch) == 0);
      const auto run = [&](const Tensors& x) {
        const RecurrentResult result =
            recurrent(cell, x[0], {x[1], x[2], x[3], x[4]}, {.h = x[5], .lengths = lengths}, true);
        return result.output + unsqueeze(cell == Cell::lstm ? result.c : result.h, 1);
      };
      const Tensors inputs{
          make_noise({batch, 5, 3}), make_noise({width, 3}), make_noise({width, size}) / std::sqrt(size),
          make_noise(width),         make_noise(width),      make_noise({batch, size})};
      check_fused(run, inputs);
      const Tensor recorded_output = evaluate(run, inputs, f64)[0];
      CHECK(is_bitwise_equal(run(inputs), recorded_output));
    }
  }
}

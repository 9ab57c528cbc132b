// Reductions and copies, compared with scalar reference loops.
#include <algorithm>
#include <cmath>

#include "support/support.hpp"

TEST_CASE("Reduce: matches a scalar loop for odd sizes, on each instruction set") {
  seed(1);
  for_each_simd([] {
    for (const Shape& shape :
         {Shape{3, 1, 5}, {2, 85, 1}, {3, 130, 21}, {1, 5, 343}, {2, 20'001, 1}, {4001, 7, 1}, {2, 4101, 15}}) {
      const Tensor x = randint(-1000, 1000, shape);
      const auto values = x.values<Index>();
      std::vector<Index> sums(shape[0] * shape[2]), squares(sums.size()), maxima(sums.size(), -1001),
          indices(sums.size());
      for (Index i = 0; i < x.numel(); ++i) {
        const Index output_index = i / (shape[1] * shape[2]) * shape[2] + i % shape[2];
        sums[output_index] += values[i];
        squares[output_index] += values[i] * values[i];
        if (values[i] > maxima[output_index]) indices[output_index] = i / shape[2] % shape[1];
        maxima[output_index] = std::max(maxima[output_index], values[i]);
      }
      CHECK(is_close(square(norm(cast(x, f64), 1)), tensor({shape[0], shape[2]}, squares), 1e-14));
      for (const DType dtype : {f32, f64, i64}) {
        CHECK((sum(cast(x, dtype), 1).to_vector<Index>() == sums));
        CHECK((max(cast(x, dtype), 1).to_vector<Index>() == maxima));
        CHECK(((-min(-cast(x, dtype), 1)).to_vector<Index>() == maxima));
        CHECK((argmax(cast(x, dtype), 1).to_vector<Index>() == indices));
      }
    }
  });
}

TEST_CASE("sum: a long float32 sum is accurate") {
  CHECK(is_close(sum(full({20'000'000}, 0.1)), full({}, 2e6), 1e-5));
  CHECK(is_close(sum(full({4'000'000, 3}, 0.1), 0), full({3}, 4e5), 1e-5));
}

TEST_CASE("all_finite, min, max, argmin: detect one non-finite value at any index, on each instruction set") {
  for_each_simd([] {
    for (const Index index : {0, 17, 40'000, 40'002}) {
      Tensor x = full({40'003}, 3e38);
      CHECK(all_finite(x));
      x.edit<float>()[index] = -INFINITY;
      CHECK(!all_finite(x));
      CHECK(min(x).item() == -INFINITY);
      x.edit<float>()[index] = NAN;
      CHECK(!all_finite(cast(x, f64)));
      CHECK(std::isnan(max(x).item()));
      CHECK(argmin(x).item() == index);
    }
  });
}

TEST_CASE("contiguous: transposed copies are correct for odd sizes, on each instruction set") {
  for_each_simd([] {
    for (const Shape& shape : {Shape{2, 3, 5}, {1, 16, 32}, {3, 67, 131}}) {
      const Tensor x = reshape(arange(shape.numel()), shape);
      std::vector<Index> expected;
      for (Index k = 0; k < shape[2]; ++k) {
        for (Index i = 0; i < shape[0]; ++i) {
          for (Index j = 0; j < shape[1]; ++j) expected.push_back((i * shape[1] + j) * shape[2] + k);
        }
      }
      for (const DType dtype : {f32, i64}) {
        const Tensor permuted = contiguous(permute(cast(x, dtype), {2, 0, 1}));
        CHECK((permuted.to_vector<Index>() == expected));
        CHECK(is_bitwise_equal(contiguous(transpose(contiguous(transpose(permuted)))), permuted));
      }
    }
  });
}

TEST_CASE("broadcast_to, gather, slice: are correct across block and thread boundaries") {
  seed(2);
  for (const Index columns : {1, 3, 17, 1000, 1025}) {
    const Index rows = 70'000 / columns;
    const Tensor indices = reshape(arange(rows * columns), {rows, columns});
    const Tensor row = arange(columns), column = unsqueeze(arange(rows), 1);
    CHECK(is_bitwise_equal(column * columns + row, indices));
    CHECK(is_bitwise_equal(broadcast_to(column, {2, rows, columns}) * columns + row, stack({indices, indices})));
    const Tensor column_indices = randint(0, columns, indices.shape()), row_indices = randint(0, rows, indices.shape());
    CHECK(is_bitwise_equal(gather(indices, 1, column_indices), column * columns + column_indices));
    CHECK(is_bitwise_equal(gather(indices, 0, row_indices), row_indices * columns + row));
    CHECK(is_bitwise_equal(slice(indices, 1, 0, columns, 2), column * columns + arange(0, columns, 2)));
    CHECK(is_bitwise_equal(select(stack({-indices, indices}, -1), -1, 1), indices));
  }
}

#include <fmt/ranges.h>

#include <luge/xtensor.hpp>

#include "support/support.hpp"

TEST_CASE("Tensor: handles and views share storage, and clones and variables do not") {
  Tensor x = zeros({2, 2});
  const Tensor row = slice(x, 0, 1), transposed = transpose(x), copy = clone(x), leaf = variable(x);
  x.edit<float>()[2] = 7;
  CHECK(is_close(row, make_doubles({1, 2}, {7, 0})));
  CHECK(is_close(transposed, make_doubles({2, 2}, {0, 7, 0, 0})));
  CHECK(is_close(copy + leaf, zeros({2, 2})));
}

TEST_CASE("Tensor: invalid accesses throw") {
  CHECK_THROWS_ERROR(tensor<float>({2, 2}, {1, 2, 3}), "[2, 2]", "4 values", "got 3");
  CHECK_THROWS_ERROR(zeros({2}).item(), "[2]");
  const Tensor matrix = zeros({2, 3}), transposed = transpose(matrix);
  CHECK_THROWS_ERROR(matrix.values<double>(), "float64", "float32");
  CHECK_THROWS_ERROR(transposed.values<float>(), "contiguous()");
  CHECK_THROWS_ERROR(select(matrix, 1, 0).assign(ones({2})), "slice is a copy");
  CHECK_THROWS_ERROR(slice(matrix, 0, 0, 2, 2).edit<float>(), "slice is a copy");
  CHECK_THROWS_ERROR(zeros({2}).assign(3 * variable(ones({2}))), "on the tape", "detach");
  CHECK_THROWS_ERROR(zeros({2}).assign(zeros({3})), "[2]", "[3]");
  CHECK_THROWS_ERROR(Tensor{} + 1, "undefined");
  CHECK_THROWS_ERROR(Tensor{}.item(), "undefined");
  CHECK_THROWS_ERROR(variable(make_labels({1})), "int64");
}

TEST_CASE("to_string: fmt formats tensors") {
  CHECK(fmt::format("{}", transpose(make_doubles({2, 2}, {1, -2.5, 3, 4}))) == "[[   1,    3],\n [-2.5,    4]]");
  CHECK(fmt::format("{:.2f} {}", full({}, 1.0 / 3), zeros({2, 3}).shape()) == "0.33 [2, 3]");
  CHECK(fmt::format("{}", arange(2000)) == "[   0,    1,    2, ..., 1997, 1998, 1999]");
  CHECK(fmt::format("{}", make_labels({1, 2}) > 1) == "[false,  true]");
}

TEST_CASE("from_xtensor, as_xtensor and to_xtensor: convert any memory layout") {
  const xt::xarray<double, xt::layout_type::column_major> array{{1, 2, 3}, {4, 5, 6}};
  const Tensor x = from_xtensor(array);
  CHECK(is_bitwise_equal(x, make_doubles({2, 3}, {1, 2, 3, 4, 5, 6})));
  CHECK(is_bitwise_equal(from_xtensor(xt::xtensor<int, 1>{1, 2} + 1), make_labels({2, 3})));
  const Tensor transposed = transpose(x);
  CHECK(&as_xtensor<double>(transposed)(2, 0) == x.data<double>() + 2);
  CHECK((to_xtensor<double>(transposed) == xt::xarray<double>{{1, 4}, {2, 5}, {3, 6}}));
  static_assert(std::is_const_v<std::remove_reference_t<decltype(as_xtensor<double>(x)(0, 0))>>);
}

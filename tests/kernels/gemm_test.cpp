#include "kernels/gemm.hpp"

#include "support/support.hpp"

namespace {

// Small integers make every sum exact in any order.
template <class T>
std::vector<T> make_small_integers(Index count) {
  std::vector<T> values = randint(-4, 5, {count}).to_vector<T>();
  values.reserve(1);  // like an empty tensor's, its data is not null
  return values;
}

template <class T>
void check_gemm(Index rows, Index columns, Index k, unsigned variant) {
  INFO(rows, " x ", columns, " x ", k, ", variant ", variant);
  const bool transpose_a = (variant & 1U) != 0, transpose_b = (variant & 2U) != 0, fused = (variant & 4U) != 0;
  const Index c_row_stride = columns + 3;  // the padding must not be written
  const std::vector<T> a = make_small_integers<T>(rows * k), b = make_small_integers<T>(k * columns),
                       bias = make_small_integers<T>(columns);
  std::vector<T> c = make_small_integers<T>(rows * c_row_stride), expected = c;
  const kernels::GemmProblem<T> p{.rows = rows,
                                  .columns = columns,
                                  .k = k,
                                  .a = {a.data(), transpose_a ? 1 : k, transpose_a ? rows : 1},
                                  .b = {b.data(), transpose_b ? 1 : columns, transpose_b ? k : 1},
                                  .c = c.data(),
                                  .c_row_stride = c_row_stride,
                                  .bias = fused ? bias.data() : nullptr,
                                  .activation = fused ? kernels::get_math_kernels<T>().relu : nullptr,
                                  .accumulate = variant == 1 || variant == 2};
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) {
      T total = fused ? bias[j] : p.accumulate ? c[i * c_row_stride + j] : 0;
      const T *left = p.a.at(i, 0), *right = p.b.at(0, j);
      for (Index term = 0; term < k; ++term) total += left[term * p.a.column_stride] * right[term * p.b.row_stride];
      expected[i * c_row_stride + j] = fused && total < 0 ? 0 : total;
    }
  }
  kernels::gemm(p);
  CHECK((c == expected));
}

}  // namespace

TEST_CASE_TEMPLATE("gemm: is exact for odd sizes, in every memory layout, on each instruction set", T, float, double) {
  seed(1);
  for_each_simd([] {
    for (const Index rows : {1, 3, 5, 15, 23}) {
      for (const Index columns : {1, 7, 16, 33, 50, 67}) {
        for (const Index k : {0, 1, 9, 37}) {
          for (unsigned variant = 0; variant < 8; ++variant) check_gemm<T>(rows, columns, k, variant);
        }
      }
    }
  });
}

TEST_CASE_TEMPLATE("gemm: is exact with packing, blocking and multiple threads", T, float, double) {
  seed(2);
  for_each_simd([] {
    run_with_threads(3, [] {
      for (const unsigned variant : {2, 5}) {
        check_gemm<T>(101, 131, 1051, variant);
        check_gemm<T>(2401, 9, 41, variant);
        check_gemm<T>(163, 1031, 53, variant);
        check_gemm<T>(21, 35, 2051, variant | 1U);
        check_gemm<T>(2, 701, 1030, variant);
        check_gemm<T>(13, 301, 522, variant ^ 1U);
      }
      for (const unsigned variant : {0, 4, 6}) {
        check_gemm<T>(15, 203, 1100, variant);
        check_gemm<T>(61, 517, 300, variant);
      }
    });
  });
}

#include "kernels/math.hpp"

#include <cmath>
#include <limits>

#include "support/support.hpp"

namespace {

using Wide = long double;

// Every magnitude, both signs, and the special values. The count is odd, so the last vector is partial.
template <class T>
std::vector<T> make_arguments() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{Limits::quiet_NaN()};
  const auto add = [&](T value) { values.insert(values.end(), {value, -value}); };
  for (const T special : {T{0}, Limits::infinity(), Limits::max(), Limits::min(), Limits::denorm_min()}) add(special);
  for (int power = -600; power < 600; ++power) add(static_cast<T>(std::pow(1.13, power)));
  for (int step = 1; step < 3000; ++step) add(static_cast<T>(step * (step < 2000 ? 0.0537 : 0.2513)));
  return values;
}

// For results smaller than `floor`, the tolerance is absolute.
template <class T>
void check_function(const char* name, kernels::ArrayFunction<T> function, Wide (*reference)(Wide),
                    T floor = std::numeric_limits<T>::min()) {
  const std::vector<T> x = make_arguments<T>();
  std::vector<T> y(x.size() + 1, 42);
  function(x.data(), y.data(), std::ssize(x));
  CHECK(y.back() == 42);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const auto expected = static_cast<T>(reference(x[i]));
    if (y[i] == expected || (std::isnan(y[i]) && std::isnan(expected))) continue;
    const T tolerance = 4 * std::numeric_limits<T>::epsilon() * std::max(floor, std::abs(expected));
    if (!std::isfinite(expected) || !(std::abs(y[i] - expected) <= tolerance))
      FAIL(fmt::format("{}({}) is {}, expected {}", name, x[i], y[i], expected));
  }
}

}  // namespace

TEST_CASE_TEMPLATE("MathKernels: relative error is within 4 epsilon over the full range, on each instruction set", T,
                   float, double) {
  for_each_simd([] {
    const kernels::MathKernels<T>& math = kernels::get_math_kernels<T>();
    using Limits = std::numeric_limits<T>;
    check_function<T>("exp", math.exp, [](Wide x) { return std::exp(x); });
    check_function<T>("log", math.log, [](Wide x) { return std::log(x); });
    check_function<T>("sin", math.sin, [](Wide x) { return std::sin(x); }, 1e-3);
    check_function<T>("cos", math.cos, [](Wide x) { return std::cos(x); }, 1e-3);
    check_function<T>("tanh", math.tanh, [](Wide x) { return std::tanh(x); });
    check_function<T>(
        "sigmoid", math.sigmoid, [](Wide x) { return 1 / (1 + std::exp(-x)); }, Limits::min() / Limits::epsilon());
    check_function<T>("expm1", math.expm1, [](Wide x) { return std::expm1(x); });
    check_function<T>("normal_cdf", math.normal_cdf, [](Wide x) { return std::erfc(-x / std::sqrt(2.L)) / 2; }, 0.25);
    // The `floor` of the sigmoid, times the |x| at which the sigmoid underflows.
    check_function<T>(
        "silu", math.silu, [](Wide x) { return x / (1 + std::exp(-x)); },
        Limits::max_exponent * Limits::min() / Limits::epsilon());
    check_function<T>("relu", math.relu, [](Wide x) { return x < 0 ? 0 : x; });
    check_function<T>("softplus", math.softplus,
                      [](Wide x) { return std::max<Wide>(x, 0) + std::log1p(std::exp(-std::abs(x))); });
  });
}

TEST_CASE_TEMPLATE("pow: is within 4 epsilon, and exact for small integers, on each instruction set", T, float,
                   double) {
  for_each_simd([] {
    static T fixed_operand;
    static constexpr auto powers = [](const T* x, T* y, Index size) {
      kernels::get_math_kernels<T>().pow(x, std::vector<T>(size, fixed_operand).data(), y, size);
    };
    static constexpr auto exponentials = [](const T* x, T* y, Index size) {
      kernels::get_math_kernels<T>().pow(std::vector<T>(size, fixed_operand).data(), x, y, size);
    };
    for (const double value : {0.0, -0.0, 1.0, -1.0, 0.3, 0.708, 1.0001, 1.41, 5.0, -6.0, -2.5, 201.0, 1e30, HUGE_VAL,
                               -HUGE_VAL, std::nan("")}) {
      INFO(value);
      fixed_operand = static_cast<T>(value);
      check_function<T>("power", powers, [](Wide x) { return std::pow(x, Wide{fixed_operand}); });
      check_function<T>("exponential", exponentials, [](Wide x) { return std::pow(Wide{fixed_operand}, x); });
    }
    std::vector<T> bases, exponents, expected;
    for (Index base = -300; base <= 300; ++base) {
      for (Index exponent = 0, power = 1; exponent < 24 && std::abs(power) < 1 << 24; ++exponent, power *= base) {
        bases.push_back(static_cast<T>(base));
        exponents.push_back(static_cast<T>(exponent));
        expected.push_back(static_cast<T>(power));
      }
    }
    CHECK(is_close(pow(tensor({bases.size()}, bases), tensor({bases.size()}, exponents)),
                   tensor({bases.size()}, expected), 0));
  });
}

TEST_CASE("softmax: matches its definition for rows of any length, on each instruction set") {
  for_each_simd([] {
    for (const Index size : {1, 3, 16, 17, 2051}) {
      const Tensor x = 5 * randn({19, size}, f64);
      const Tensor expected = exp(x) / sum(exp(x), 1, {.keepdim = true});
      CHECK(is_close(softmax(x - 1000), expected, 1e-12));
      CHECK(is_close(log_softmax(x + 1000), log(expected), 1e-12));
      const Tensor columns = contiguous(transpose(stack({x, x})));
      CHECK(is_close(softmax(columns - 1000, 1), transpose(stack({expected, expected})), 1e-12));
      CHECK(is_close(log_softmax(cast(columns, f32), 1), transpose(log(stack({expected, expected}))), 4e-6));
      CHECK(is_close(softmax(cast(x, f32)), expected, 2e-6));
      CHECK(is_close(log_softmax(cast(x, f32)), log(expected), 4e-6));
    }
    CHECK(is_close(softmax(make_doubles({2, 2}, {-INFINITY, 3, NAN, 3})), make_doubles({2, 2}, {0, 1, NAN, NAN})));
  });
}

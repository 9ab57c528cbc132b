// Utilities for the tests of every layer.
#pragma once

#include <doctest/doctest.h>

#include <functional>
#include <string>
#include <string_view>

#include <luge/luge.hpp>

namespace luge::test {

/// The result of a check. `failure` is the reason, which doctest prints, and is empty on success.
struct CheckResult {
  std::string failure;
  explicit operator bool() const { return failure.empty(); }
};
doctest::String toString(const CheckResult& result);

/// Equal shapes, and |actual - expected| <= tolerance * max(1, |expected|) everywhere. NaN equals NaN.
CheckResult is_close(const Tensor& actual, const Tensor& expected, double tolerance = 1e-6);
/// Equal shapes, dtypes and bits.
CheckResult is_bitwise_equal(const Tensor& actual, const Tensor& expected);
CheckResult is_bitwise_equal(const StateDict& actual, const StateDict& expected);
/// Checks that `action` throws a luge::Error whose message contains each of `phrases`.
CheckResult throws_error(FunctionRef<void()> action, std::initializer_list<std::string_view> phrases);
CheckResult has_passed(const GradcheckResult& result);

/// A float64 tensor.
Tensor make_doubles(const Shape& shape, std::initializer_list<double> values);
/// An int64 vector.
Tensor make_labels(std::initializer_list<Index> values);
/// A copy of a model's parameters and buffers.
StateDict take_snapshot(const nn::Module& model);

/// Runs `body` under each instruction set that the processor supports.
void for_each_simd(FunctionRef<void()> body);
/// Runs `body` with `count` threads.
void run_with_threads(int count, FunctionRef<void()> body);
/// Returns what `body` writes to standard error.
std::string capture_stderr(FunctionRef<void()> body);

bool contains_text(std::string_view text, std::string_view substring);

/// The number of files and directories directly in `directory`.
Index count_entries(const Path& directory);
Path get_source_root();
/// The path of `name` in tests/fixtures.
Path get_fixture_path(std::string_view name);

/// A new directory, which is removed at the end of the scope.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const Path& path() const { return path_; }
  Path operator/(std::string_view name) const { return path_ / name; }

 private:
  Path path_;
};

}  // namespace luge::test

/// CHECK_THROWS_ERROR(statement, "phrase", ...). Parenthesize a `statement` that has top-level commas.
#define CHECK_THROWS_ERROR(statement, ...) \
  CHECK(::luge::test::throws_error([&] { static_cast<void>(statement); }, {__VA_ARGS__}))

template <>
struct doctest::StringMaker<luge::Shape> {
  static String convert(const luge::Shape& shape) { return to_string(shape).c_str(); }
};

using namespace luge;
using namespace luge::test;

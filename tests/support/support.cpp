#include "support/support.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

namespace luge::test {

doctest::String toString(const CheckResult& result) { return result.failure.c_str(); }

CheckResult is_close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape())
    return {fmt::format("shape {}, expected {}", actual.shape(), expected.shape())};
  const std::vector<double> actual_values = actual.to_vector<double>();
  const std::vector<double> expected_values = expected.to_vector<double>();
  for (std::size_t i = 0; i < actual_values.size(); ++i) {
    if (actual_values[i] == expected_values[i] || (std::isnan(actual_values[i]) && std::isnan(expected_values[i])))
      continue;
    if (std::isfinite(expected_values[i]) &&
        std::abs(actual_values[i] - expected_values[i]) <= tolerance * std::max(1.0, std::abs(expected_values[i])))
      continue;
    return {
        fmt::format("element {} of {} is {}, expected {}", i, actual.shape(), actual_values[i], expected_values[i])};
  }
  return {};
}

CheckResult is_bitwise_equal(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype())
    return {fmt::format("dtype {}, expected {}", actual.dtype(), expected.dtype())};
  if (CheckResult result = is_close(actual, expected, 0); !result) return result;
  return dispatch_any(actual.dtype(), [&]<class T>(T) {
    const bool is_equal =
        std::memcmp(contiguous(actual).data<T>(), contiguous(expected).data<T>(), actual.numel() * sizeof(T)) == 0;
    return CheckResult{is_equal ? "" : "the bits differ"};
  });
}

CheckResult is_bitwise_equal(const StateDict& actual, const StateDict& expected) {
  if (actual.size() != expected.size()) return {fmt::format("{} tensors, expected {}", actual.size(), expected.size())};
  for (const auto& [name, value] : expected) {
    const auto found = std::ranges::find(actual, name, &Parameter::name);
    if (found == actual.end()) return {name + " is missing"};
    if (const CheckResult result = is_bitwise_equal(found->value, value); !result)
      return {name + ": " + result.failure};
  }
  return {};
}

CheckResult throws_error(FunctionRef<void()> action, std::initializer_list<std::string_view> phrases) {
  try {
    action();
  } catch (const Error& error) {
    for (const std::string_view phrase : phrases) {
      if (!contains_text(error.what(), phrase))
        return {fmt::format("the message '{}' does not contain '{}'", error.what(), phrase)};
    }
    return {};
  }
  return {"no exception was thrown"};
}

CheckResult has_passed(const GradcheckResult& result) { return {result.mismatch}; }

Tensor make_doubles(const Shape& shape, std::initializer_list<double> values) { return tensor<double>(shape, values); }

Tensor make_labels(std::initializer_list<Index> values) { return tensor<Index>({values.size()}, values); }

StateDict take_snapshot(const nn::Module& model) {
  StateDict state = model.state_dict();
  for (auto& [name, value] : state) value = clone(detach(value));
  return state;
}

void for_each_simd(FunctionRef<void()> body) {
  const struct RestoreOnExit {
    Simd highest = simd();
    ~RestoreOnExit() { limit_simd(highest); }
  } restore;
  for (const Simd level : {Simd::baseline, Simd::avx2, Simd::avx512}) {
    if (level > restore.highest) break;
    INFO("instruction set ", static_cast<int>(level));
    limit_simd(level);
    body();
  }
}

void run_with_threads(int count, FunctionRef<void()> body) {
  const struct RestoreOnExit {
    int previous = thread_count();
    ~RestoreOnExit() { set_thread_count(previous); }
  } restore;
  set_thread_count(count);
  body();
}

std::string capture_stderr(FunctionRef<void()> body) {
  const TemporaryDirectory directory;
  {
    const struct StderrRestorer {
      int original = dup(STDERR_FILENO);
      ~StderrRestorer() {
        dup2(original, STDERR_FILENO);
        ::close(original);
      }
    } restorer;
    const int file = open((directory / "stderr").c_str(), O_WRONLY | O_CREAT, 0600);
    dup2(file, STDERR_FILENO);
    ::close(file);
    body();
  }
  return io::read_file(directory / "stderr");
}

bool contains_text(std::string_view text, std::string_view substring) { return text.contains(substring); }

Index count_entries(const Path& directory) { return std::distance(std::filesystem::directory_iterator(directory), {}); }

Path get_source_root() { return LUGE_SOURCE_ROOT; }

Path get_fixture_path(std::string_view name) { return get_source_root() / "tests/fixtures" / name; }

TemporaryDirectory::TemporaryDirectory() {
  std::string pattern = std::filesystem::temp_directory_path() / "luge-test-XXXXXX";
  require(mkdtemp(pattern.data()) != nullptr, "cannot create the directory {}", pattern);
  path_ = pattern;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

}  // namespace luge::test

// Utilities for the fuzz targets. Each is a program that defines `make_seeds` and `read_input`; scripts/fuzz runs them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <luge/luge.hpp>

using namespace luge;

/// The seed corpus of valid inputs.
std::vector<std::string> make_seeds();

/// May throw a luge::Error and nothing else.
void read_input(std::string_view input);

/// Writes `bytes` to the file `name` in the working directory, and returns its path.
Path write_input_file(std::string_view bytes, const Path& name = "input");

/// Calls `write` with a path, and returns the contents of that file.
std::string capture_file_bytes(FunctionRef<void(const Path&)> write);

/// The contents of `name` in tests/fixtures.
std::string read_fixture(const Path& name);

/// Removes and returns the first byte of `input`, which selects how the rest is read.
unsigned consume_choice(std::string_view& input);

/// Runs `action`, and returns false if it throws a luge::Error.
bool try_run(FunctionRef<void()> action);

/// Aborts with `description` if `condition` is false, which libFuzzer reports as a crash.
void check_invariant(bool condition, std::string_view description);

/// Equal dtypes, shapes and bits.
bool is_bitwise_equal(const Tensor& a, const Tensor& b);

/// One tensor of each dtype, a scalar and an empty one.
StateDict make_sample_tensors();

// Command-line parsing, error reporting and timing for all examples.
#pragma once

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <chrono>
#include <cstdio>
#include <exception>

#include <luge/train/trainer.hpp>

/// Parses the options that were added to `app`, then calls `body`. Returns the program's exit code.
int run_example(CLI::App& app, int argc, char** argv, const auto& body) try {
  // Every integer option is a count or a seed, and CLI11 would convert -1 to a large unsigned value.
  for (CLI::Option* option : app.get_options()) {
    if (const std::string type = option->get_type_name(); type.starts_with("INT") || type.starts_with("UINT"))
      option->check([](const std::string& text) { return text.starts_with('-') ? "must not be negative" : ""; });
  }
  CLI11_PARSE(app, argc, argv);
  body();
  luge::require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0, "cannot write to standard output");
  return 0;
} catch (const luge::Interrupted& interruption) {
  fmt::print(stderr, "{}\n", interruption.what());
  fmt::print("interrupted=1\n");
  return 130;  // what a shell reports for Ctrl-C
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return 1;
}

class Stopwatch {
 public:
  double get_seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

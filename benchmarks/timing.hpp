// The timing method of all benchmarks, also implemented by peers/timing.py. See docs/performance.md.
#pragma once

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <string_view>
#include <vector>

#include <luge/core/threads.hpp>

/// The time per call: the median of `windows` windows of `seconds` each, after a warm-up of 1.5 windows.
double measure_microseconds(const auto& call, double seconds = 0.2, int windows = 7) {
  const auto time_window = [&](double length) {
    const auto start = std::chrono::steady_clock::now();
    for (double calls = 1;; ++calls) {
      call();
      const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      if (elapsed >= length) return elapsed / calls * 1e6;
    }
  };
  call();
  time_window(1.5 * seconds);
  std::vector<double> times(windows);
  for (double& time : times) time = time_window(seconds);
  std::ranges::sort(times);
  return times[windows / 2];
}

/// The peak resident set size of the process.
inline long get_peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

/// Times `call`, and prints one line of JSON.
void report_timing(std::string_view workload, const auto& call) {
  const double microseconds = measure_microseconds(call);
  fmt::print(R"({{"peer": "luge", "workload": "{}", "threads": {}, "peak_mb": {}, "us_per_step": {:.2f}}})"
             "\n",
             workload, luge::thread_count(), get_peak_kilobytes() / 1024, microseconds);
  std::fflush(stdout);
}

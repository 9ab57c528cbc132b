// Formats options for a module's `settings()`, which must show every option that affects the module's output.
#pragma once

#include <string>

#include <luge/ops/conv.hpp>

namespace luge::nn {

/// Returns ", name value", or an empty string if the option has its default value.
inline std::string format_non_default(const char* name, double value, double default_value) {
  return value == default_value ? "" : fmt::format(", {} {}", name, value);
}

inline std::string format_non_default(const char* name, Size2 size, Index default_value) {
  return size.height == default_value && size.width == default_value ? "" : fmt::format(", {} {}", name, size);
}

inline std::string format_non_default(const char* label, bool is_set) {
  return is_set ? fmt::format(", {}", label) : "";
}

}  // namespace luge::nn

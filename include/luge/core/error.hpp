#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace luge {

/// The exception type of all errors that luge reports.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Thrown for a step that was rejected because of an infinity or NaN in the loss, a gradient or the resulting state.
struct NonFinite : Error {
  using Error::Error;
};

namespace detail {
[[noreturn]] void throw_error(fmt::string_view format, fmt::format_args arguments);
}

/// Throws an Error with a formatted message.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(fmt::format_string<const Args&...> format, const Args&... arguments) {
#if FMT_VERSION < 100000
  detail::throw_error(format, fmt::make_format_args(arguments...));
#else
  detail::throw_error(format.get(), fmt::make_format_args(arguments...));
#endif
}

/// Throws if `condition` is false. The message is only formatted on failure.
template <class... Args>
void require(bool condition, fmt::format_string<const Args&...> format, const Args&... arguments) {
  if (!condition) fail(format, arguments...);
}

namespace detail {
/// The fmt formatter of a type that has a `to_string`.
struct ToStringFormatter {
  static constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  static auto format(const auto& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};
}  // namespace detail

}  // namespace luge

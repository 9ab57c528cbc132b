#include <luge/core/error.hpp>

namespace luge {

void detail::throw_error(fmt::string_view format, fmt::format_args arguments) {
  throw Error(fmt::vformat(format, arguments));
}

}  // namespace luge

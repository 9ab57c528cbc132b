#include "core/text.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>

namespace luge {

std::string fold_text(std::string_view text) {
  utf8proc_uint8_t* folded = nullptr;
  const auto length = utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &folded,
                                   static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_CASEFOLD));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(folded, &std::free);
  return length < 0 ? std::string(text) : std::string(folded, folded + length);
}

}  // namespace luge

#pragma once

#include <string>
#include <string_view>

namespace luge {

/// The key under which class names and categories are matched: `text` in Unicode NFC, with its case folded.
/// Text that is not valid UTF-8, as a file name may be, is its own key.
std::string fold_text(std::string_view text);

}  // namespace luge

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include <luge/io/plot.hpp>

namespace luge::io {

std::string escape_markup(std::string_view text) {
  using nlohmann::json;
  using Escape = std::pair<std::string_view, std::string_view>;
  static constexpr std::string_view replacement_character = "\uFFFD";
  static constexpr std::array escapes{Escape{"&", "&amp;"},
                                      Escape{"<", "&lt;"},
                                      Escape{">", "&gt;"},
                                      Escape{"\"", "&quot;"},
                                      Escape{"'", "&#39;"},
                                      Escape{"\uFFFE", replacement_character},
                                      Escape{"\uFFFF", replacement_character}};
  const auto utf8 = json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace)).get<std::string>();
  std::string escaped;
  for (std::string_view remaining = utf8; !remaining.empty();) {
    const auto* match =
        std::ranges::find_if(escapes, [&](const Escape& entry) { return remaining.starts_with(entry.first); });
    const auto first = static_cast<unsigned char>(remaining[0]);
    const bool is_control = first < ' ' && first != '\t' && first != '\n' && first != '\r';
    escaped += match != escapes.end() ? match->second : is_control ? replacement_character : remaining.substr(0, 1);
    remaining.remove_prefix(match != escapes.end() ? match->first.size() : 1);
  }
  return escaped;
}

}  // namespace luge::io

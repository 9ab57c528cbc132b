#include "io/table/cell.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <locale>

#include "core/text.hpp"

namespace luge::io {
namespace {

// Removes and returns the first of `prefixes` that `text` starts with; empty if there is none.
std::string_view consume_prefix(std::string_view& text, std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (!text.starts_with(prefix)) continue;
    text.remove_prefix(prefix.size());
    return prefix;
  }
  return {};
}

std::string_view consume_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, std::ranges::find_if_not(text, is_digit) - text.begin());
  text.remove_prefix(digits.size());
  return digits;
}

}  // namespace

std::string_view swap_decimal_marks(std::string_view cell) {
  thread_local std::string swapped;
  swapped = cell;
  for (char& c : swapped) c = c == ',' ? '.' : c == '.' ? ',' : c;
  return swapped;
}

std::optional<ParsedNumber> parse_number(std::string_view cell, char decimal) {
  if (const auto value = parse_plain_number(cell, decimal)) return ParsedNumber{*value, ParsedNumber::plain};
  const std::string_view sign = consume_prefix(cell, {"+", "-", "\u2212"});
  const std::string_view leading_digits = consume_digits(cell);
  if (leading_digits.empty() && !cell.starts_with(decimal)) return std::nullopt;
  std::string ungrouped = sign.empty() || sign == "+" ? "" : "-";
  ungrouped += leading_digits;

  const std::string_view other_mark = decimal == '.' ? "," : ".";
  const std::string_view separator = consume_prefix(cell, {other_mark, " ", no_break_space, "\u202F", "'", "\u2019"});
  int group_count = 0;
  if (!separator.empty()) {
    if (leading_digits.size() > 3 || leading_digits.starts_with('0')) return std::nullopt;
    do {
      const std::string_view group = consume_digits(cell);
      if (group.size() != 3) return std::nullopt;
      ungrouped += group;
      ++group_count;
    } while (!consume_prefix(cell, {separator}).empty());
  }
  const auto value = parse_plain_number(ungrouped.append(cell), decimal);
  if (!value) return std::nullopt;
  const bool is_ambiguous =
      !cell.starts_with(decimal) && (separator == " " || (separator == other_mark && group_count == 1));
  return ParsedNumber{*value, group_count == 0 ? ParsedNumber::plain
                              : is_ambiguous   ? ParsedNumber::ambiguous
                                               : ParsedNumber::grouped};
}

void DecimalVote::add(std::string_view cell) {
  const bool with_point = parse_number(cell, '.').has_value(), with_comma = parse_number(cell, ',').has_value();
  if (with_point != with_comma) ++(with_point ? point_count_ : comma_count_);
}

bool is_number_with_symbols(std::string_view cell) {
  const std::size_t first = cell.find_first_of("0123456789");
  if (first == std::string_view::npos) return false;
  const std::size_t end = cell.find_last_of("0123456789") + 1;
  const auto has_only_symbols = [](std::string_view text) {
    while (!consume_prefix(text, {"$", "\u20AC", "\u00A3", "\u00A5", "\u20B9", "%", "(", ")", "-", "+", ".", "'", "\"",
                                  "=", " ", no_break_space})
                .empty()) {
    }
    return text.empty();
  };
  return has_only_symbols(cell.substr(0, first)) && has_only_symbols(cell.substr(end)) &&
         parse_any_number(cell.substr(first, end - first));
}

MissingMarkers::MissingMarkers(std::span<const std::string> markers) : markers_(markers) {
  for (const std::string& marker : markers) {
    if (const auto number = parse_plain_number(marker, '.'); number && *number == *number) numbers_.push_back(*number);
  }
}

bool MissingMarkers::contains(std::string_view cell) const {
  return cell.empty() || std::ranges::contains(markers_, cell);
}

std::string format_count(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string normalize_name(std::string_view name) {
  const bool is_ascii = std::ranges::all_of(name, [](char c) { return (c & 0x80) == 0; });
  std::string result = is_ascii ? std::string(name) : fold_text(name);  // date detection folds every word of a column
  for (char& c : result) c = is_letter(c) ? static_cast<char>(c | 0x20) : c;
  std::erase_if(result, [](char c) { return c == ' ' || c == '_'; });
  return result;
}

bool is_utf8(std::string_view text) {
  static const auto& decoder = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* bytes = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  // libstdc++'s decoder accepts surrogates.
  const auto starts_surrogate = [](char first, char second) { return first == '\xED' && (second & 0x20) != 0; };
  return decoder.length(state, bytes, bytes + text.size(), text.size()) == std::ssize(text) &&
         std::ranges::adjacent_find(text, starts_surrogate) == text.end();
}

std::string quote_text(std::string_view text) {
  std::size_t size = std::min<std::size_t>(text.size(), 60);
  while (size > 0 && size < text.size() && (text[size] & 0xC0) == 0x80) --size;  // truncate at a code point
  return fmt::format("{:?}{}", text.substr(0, size), size < text.size() ? "..." : "");
}

}  // namespace luge::io

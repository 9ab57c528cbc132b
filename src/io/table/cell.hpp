// Parsing and classification of one cell's text.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <luge/core/shape.hpp>

namespace luge::io {

inline constexpr std::string_view no_break_space = "\xC2\xA0";
inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool has_digit(std::string_view cell) { return std::ranges::any_of(cell, is_digit); }
inline bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

inline std::string_view trim_whitespace(std::string_view cell) {
  const auto is_visible = [](char c) { return static_cast<signed char>(c) > ' '; };
  if (!cell.empty() && is_visible(cell.front()) && is_visible(cell.back())) return cell;
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\n'; };
  while (!cell.empty()) {
    if (is_blank(cell.front())) {
      cell.remove_prefix(1);
    } else if (is_blank(cell.back())) {
      cell.remove_suffix(1);
    } else if (cell.starts_with(no_break_space)) {
      cell.remove_prefix(no_break_space.size());
    } else if (cell.starts_with(byte_order_mark)) {  // from concatenated files
      cell.remove_prefix(byte_order_mark.size());
    } else if (cell.ends_with(no_break_space)) {
      cell.remove_suffix(no_break_space.size());
    } else {
      break;
    }
  }
  return cell;
}

/// Returns `cell` with points and commas exchanged. The view is valid until this thread's next call.
std::string_view swap_decimal_marks(std::string_view cell);

/// Parses a number with the decimal mark `decimal` and no thousands separators, or an integer if `decimal` is 0.
inline std::optional<double> parse_plain_number(std::string_view cell, char decimal) {
  const auto parse_entire_cell = [&](auto& value) {
    const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), value);
    return error == std::errc{} && end == cell.data() + cell.size();
  };
  if (decimal == 0) {
    Index integer = 0;
    return parse_entire_cell(integer) ? std::optional(static_cast<double>(integer)) : std::nullopt;
  }
  if (decimal == ',') {
    if (std::ranges::count(cell, '.') > 0) return std::nullopt;
    cell = swap_decimal_marks(cell);
  }
  double value = 0;
  return parse_entire_cell(value) && (decimal == '.' || !cell.ends_with('.')) ? std::optional(value) : std::nullopt;
}

/// Whether `cell` is digits with an optional sign.
inline bool is_integer_literal(std::string_view cell) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  return !cell.empty() && std::ranges::all_of(cell, is_digit);
}

/// Whether several integers round to `value` in float64.
inline bool may_be_rounded(double value) { return std::abs(value) >= 0x1p53; }

struct ParsedNumber {
  double value;
  /// `ambiguous`: the separator may not be a thousands separator, like the comma in 1,234 or the space in 555 123.
  enum : std::uint8_t { plain, ambiguous, grouped } form;
};

/// Also accepts thousands separators, a plus sign and a typographic minus.
std::optional<ParsedNumber> parse_number(std::string_view cell, char decimal);

/// Tries a decimal point, then a decimal comma.
inline std::optional<ParsedNumber> parse_any_number(std::string_view cell) {
  const std::optional<ParsedNumber> with_point = parse_number(cell, '.');
  return with_point ? with_point : parse_number(cell, ',');
}

/// Counts the cells that are numbers under one decimal mark only.
class DecimalVote {
 public:
  void add(std::string_view cell);
  /// Whether `remaining_count` more cells could not change the winner.
  bool is_decided(Index remaining_count) const { return std::abs(point_count_ - comma_count_) > remaining_count; }
  /// Returns 0 if no cell was counted.
  char get_winner() const { return comma_count_ > point_count_ ? ',' : point_count_ > 0 ? '.' : '\0'; }

 private:
  Index point_count_ = 0, comma_count_ = 0;
};

/// Whether `cell` is a number with symbols that change its meaning: $5, 5%, (5), 5-.
bool is_number_with_symbols(std::string_view cell);

/// The cell texts that denote a missing value.
class MissingMarkers {
 public:
  explicit MissingMarkers(std::span<const std::string> markers);

  bool contains(std::string_view cell) const;
  /// Compares numerically, so that the marker -999 also matches -999.0.
  bool contains(double value) const {
    for (const double number : numbers_) {
      if (value == number) return true;
    }
    return false;
  }

 private:
  std::span<const std::string> markers_;
  std::vector<double> numbers_;
};

/// Returns "1 cell" or "2 cells".
std::string format_count(Index count, std::string_view noun);

/// Applies `fold_text`, and removes spaces and underscores.
std::string normalize_name(std::string_view name);

bool is_utf8(std::string_view text);

/// Formats `text` for a message: quoted, truncated, and with control characters escaped.
std::string quote_text(std::string_view text);

}  // namespace luge::io

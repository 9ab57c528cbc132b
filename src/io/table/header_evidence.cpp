#include "io/table/header_evidence.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <set>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

// The cells of one record in the numeric columns.
struct NumericRow {
  std::vector<double> values;  // NaN where there is no number
  bool has_only_integers = true;
  bool is_quoted;

  NumericRow(const Record& record, std::span<const Index> columns)
      : is_quoted(std::ranges::count(Lines(record.start).pop_line(), '"') == 2 * record.width()) {
    for (const Index column : columns) {
      const std::optional<ParsedNumber> number =
          column < record.width() ? parse_any_number(record.cells[column]) : std::nullopt;
      values.push_back(number ? number->value : NAN);
      has_only_integers = has_only_integers && number && is_integer_literal(record.cells[column]);
    }
  }
};

bool is_progression(const NumericRow& row) {
  const std::vector<double>& values = row.values;
  if (values.size() < 2 || (values.size() < 4 && values[0] != 0 && values[0] < 1000)) return false;
  const double step = values[1] - values[0];
  if (step < 1 || step != std::floor(step) || (values.size() == 2 && step != 1)) return false;
  return std::ranges::adjacent_find(values, [&](double a, double b) { return b - a != step; }) == values.end();
}

bool has_only_years(const NumericRow& row) {
  return row.has_only_integers && std::ranges::all_of(row.values, [](double x) { return x >= 1800 && x <= 2100; });
}

bool is_monotonic(const NumericRow& row) {
  return std::ranges::is_sorted(row.values) || std::ranges::is_sorted(row.values, std::greater{});
}

// Whether the first row is beyond a column's range by `factor` times its width, or 10 times smaller than its minimum.
bool is_outlier(std::span<const NumericRow> rows, std::size_t column, double factor) {
  double min_value = INFINITY;
  double max_value = -INFINITY;
  for (const NumericRow& row : rows.subspan(1)) {
    min_value = std::fmin(min_value, row.values[column]);
    max_value = std::fmax(max_value, row.values[column]);
  }
  const double value = rows[0].values[column];
  return min_value < max_value && (std::max(min_value - value, value - max_value) > factor * (max_value - min_value) ||
                                   (value > 0 && 10 * factor * value < min_value));
}

}  // namespace

Index score_as_name(std::string_view cell, const std::map<std::string_view, Index>& counts) {
  if (counts.empty()) return 0;
  const auto values = std::views::keys(counts);
  const auto lacks_shared_property = [&](const auto& has_property) {
    return !has_property(cell) && std::ranges::all_of(values, has_property);
  };
  const auto is_lower = [](char c) { return c >= 'a' && c <= 'z'; };
  const auto is_upper = [](char c) { return c >= 'A' && c <= 'Z'; };
  if (lacks_shared_property(has_digit) ||
      lacks_shared_property([](std::string_view text) { return text.contains(' '); }) ||
      lacks_shared_property([&](std::string_view text) { return is_upper(text[0]); }) ||
      lacks_shared_property([&](std::string_view text) { return !is_upper(text[0]); }) ||
      lacks_shared_property([&](std::string_view text) { return std::ranges::none_of(text, is_lower); }))
    return 2;
  const auto [min_count, max_count] = std::ranges::minmax(std::views::values(counts));
  const std::size_t length = values.front().size();
  if (max_count > 1 && lacks_shared_property([&](std::string_view text) { return text.size() == length; }))
    return length == 1 ? 2 : 1;
  return min_count > 1 ? 1 : 0;
}

bool has_numeric_names(std::span<const Record> records, std::span<const Index> columns, bool has_recurring_text) {
  const NumericRow first(records[0], columns);
  if (records.size() < 2 || std::set(first.values.begin(), first.values.end()).size() < columns.size()) return false;
  std::vector<NumericRow> rows;
  for (const Record& record : records) rows.emplace_back(record, columns);
  const auto is_true_only_for_first = [&](const auto& predicate) {
    return std::invoke(predicate, first) && std::ranges::none_of(rows | std::views::drop(1), predicate);
  };
  if (is_true_only_for_first(is_progression)) return true;
  if (has_recurring_text) return false;
  if (is_true_only_for_first(&NumericRow::is_quoted) || (columns.size() > 1 && is_true_only_for_first(has_only_years)))
    return true;
  if (rows.size() < 6) return false;  // too few rows to detect an outlier
  if (is_true_only_for_first(has_only_years) ||
      (columns.size() > 1 && is_true_only_for_first(&NumericRow::has_only_integers)) ||
      (columns.size() > 4 && is_true_only_for_first(is_monotonic)))
    return true;
  std::size_t outlier_count = 0;
  for (std::size_t column = 0; column < columns.size(); ++column)
    outlier_count += is_outlier(rows, column, columns.size() == 1 ? 10 : 1) ? 1 : 0;
  return 2 * outlier_count > columns.size();
}

}  // namespace luge::io

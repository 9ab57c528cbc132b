#include "io/table/types.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <unordered_set>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

// Throws at the first cell of the column whose text code satisfies `is_invalid`.
void reject_first_invalid_cell(const Table& table, Index column_index, FunctionRef<bool(Index code)> is_invalid,
                               std::string_view reason) {
  const Column& column = table.columns[column_index];
  for (Index row = 0; row < table.rows(); ++row) {
    if (std::isnan(column.values[row])) continue;
    const auto code = static_cast<Index>(column.values[row]);
    if (!is_invalid(code)) continue;
    fail("{}: {} {}{}", table.place(row, column_index), quote_text(column.texts[code]), reason,
         row == 0 && table.has_header ? ". If this line is the header, set the option 'skip_lines'" : "");
  }
}

struct CardinalityCounts {
  Index cell_count = 0, distinct_count = 0;
};

// Whether a column is numeric apart from some invalid cells.
bool is_mostly_numeric(const Column& column) {
  std::vector<Index> counts(column.texts.size());
  for (const double code : column.values) {
    if (!std::isnan(code)) ++counts[static_cast<Index>(code)];
  }
  CardinalityCounts numbers;
  CardinalityCounts non_numbers;
  Index alphanumeric_count = 0;
  for (std::size_t code = 0; code < counts.size(); ++code) {
    const std::string& text = column.texts[code];
    const bool starts_with_letter = is_letter(text[0]);
    const bool is_number = starts_with_letter ? parse_plain_number(text, '.').has_value()
                                              : parse_any_number(text) || is_number_with_symbols(text);
    CardinalityCounts& cardinality = is_number ? numbers : non_numbers;
    cardinality = {cardinality.cell_count + counts[code], cardinality.distinct_count + 1};
    alphanumeric_count += !is_number && starts_with_letter && std::ranges::any_of(text, is_digit) ? 1 : 0;
  }
  // Many values such as "PC 17599" among the numbers are not typos: they are ticket or part numbers.
  if (alphanumeric_count >= 20 && 10 * alphanumeric_count >= numbers.distinct_count) return false;
  return numbers.cell_count >= non_numbers.cell_count || numbers.distinct_count > non_numbers.distinct_count;
}

// Whether a column's values recur as labels do, and float64 would round two different integers among them to one.
bool has_colliding_integers(const Column& column) {
  std::unordered_set<double> integers;
  bool has_collision = false;
  for (const std::string& text : column.texts) {
    const std::optional<double> value = is_integer_literal(text) ? parse_plain_number(text, '.') : std::nullopt;
    if (value && may_be_rounded(*value) && !integers.insert(*value).second) has_collision = true;
  }
  return has_collision && 2 * integers.size() <= column.values.size();
}

void convert_to_numbers(Table& table, Index column_index, char decimal, bool is_grouping_known,
                        const MissingMarkers& missing) {
  Column& column = table.columns[column_index];
  std::vector<std::optional<ParsedNumber>> numbers;
  numbers.reserve(column.texts.size());
  for (const std::string& text : column.texts) {
    numbers.push_back(parse_number(text, decimal));
    is_grouping_known = is_grouping_known || (numbers.back() && numbers.back()->form == ParsedNumber::grouped);
  }
  reject_first_invalid_cell(
      table, column_index, [&](Index code) { return !numbers[code] && !parse_any_number(column.texts[code]); },
      "is not a plain number, in a column of numbers. Fix it, add it to the option 'missing', or name the column in "
      "the option 'text'");
  reject_first_invalid_cell(
      table, column_index, [&](Index code) { return !numbers[code]; },
      fmt::format("does not match the decimal mark '{}' of the other numbers. Fix it, set the option 'decimal', or "
                  "name the column in the option 'text'",
                  decimal));
  reject_first_invalid_cell(
      table, column_index,
      [&](Index code) { return !is_grouping_known && numbers[code]->form == ParsedNumber::ambiguous; },
      "has a separator that may or may not group thousands. Set the option 'decimal'");
  for (double& value : column.values) {
    if (!std::isnan(value)) value = numbers[static_cast<Index>(value)]->value;
    if (missing.contains(value)) value = std::numeric_limits<double>::quiet_NaN();
  }
  column.texts = {};
}

}  // namespace

void infer_column_types(Table& table, const Layout& layout, const TableOptions& options,
                        std::span<const ColumnType> types) {
  std::vector<Index> numeric_columns;
  DecimalVote vote;
  for (Index column_index = 0; column_index < std::ssize(types); ++column_index) {
    const Column& column = table.columns[column_index];
    if (!column.is_text()) continue;
    if (!std::ranges::all_of(column.texts, is_utf8)) {
      reject_first_invalid_cell(
          table, column_index, [&](Index code) { return !is_utf8(column.texts[code]); },
          "is not UTF-8. Save the file as UTF-8");
    }
    if (types[column_index] == ColumnType::text ||
        (types[column_index] == ColumnType::detect && !is_mostly_numeric(column)))
      continue;
    if (types[column_index] == ColumnType::detect && has_colliding_integers(column)) {
      table.notes.push_back(
          fmt::format("{} is read as text: its integers have more digits than float64 represents exactly",
                      quote_text(column.name)));
      continue;
    }
    numeric_columns.push_back(column_index);
    if (layout.decimal != 0) continue;
    for (const std::string& text : column.texts) vote.add(text);
  }

  const char decimal = layout.decimal != 0 ? layout.decimal : vote.get_winner();
  const MissingMarkers missing(options.missing);
  for (const Index column_index : numeric_columns) {
    // Semicolon delimiters are used in locales where the point in 1.234 is a thousands separator.
    if (decimal == 0 && layout.delimiter == ';') {
      const auto depends_on_mark = [&](Index code) {
        const std::string& text = table.columns[column_index].texts[code];
        const auto with_point = parse_number(text, '.'), with_comma = parse_number(text, ',');
        return with_point && with_comma && with_point->form != with_comma->form;
      };
      reject_first_invalid_cell(table, column_index, depends_on_mark,
                                "may have decimals or grouped thousands. Set the option 'decimal'");
    }
    convert_to_numbers(table, column_index, decimal != 0 ? decimal : '.', options.decimal.has_value(), missing);
  }
}

}  // namespace luge::io

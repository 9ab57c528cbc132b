#include "io/table/footer_detection.hpp"

#include <algorithm>
#include <cmath>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

// Returns the column's last text if it occurs only there, else null. `texts` is in order of first occurrence, so that
// is its last element.
const std::string* find_unique_last_text(const Column& column) {
  const bool is_new = column.is_text() && std::ranges::count(column.values, column.values.back()) == 1;
  return is_new ? &column.texts.back() : nullptr;
}

bool ends_with_label(const Column& column) {
  constexpr std::array labels{"total", "total:", "totals", "grandtotal", "sum", "mean", "average"};
  const std::string* text = find_unique_last_text(column);
  return text != nullptr && std::ranges::contains(labels, normalize_name(*text));
}

bool ends_with_number(const Column& column) {
  return !column.is_text() && std::isfinite(column.values.back()) && column.values.back() != 0;
}

bool ends_with_sum(const Column& column) {
  if (!ends_with_number(column)) return false;
  double sum = 0;
  Index term_count = 0;
  for (const double value : std::span(column.values).first(column.values.size() - 1)) {
    if (std::isnan(value) || value == 0) continue;
    sum += value;
    ++term_count;
  }
  return term_count >= 3 && std::abs(sum / column.values.back() - 1) < 1e-4;
}

}  // namespace

void reject_totals_row(const Table& table) {
  const std::vector<Column>& columns = table.columns;
  const auto has_distinct_last_cell = [](const Column& column) {
    return std::isnan(column.values.back()) || find_unique_last_text(column) != nullptr;
  };
  if (table.rows() < 4 || std::ranges::none_of(columns, has_distinct_last_cell)) return;
  // A totals row has a label such as "total", or else most of its numbers are column sums.
  auto evidence_column = std::ranges::find_if(columns, ends_with_label);
  if (evidence_column == columns.end() &&
      2 * std::ranges::count_if(columns, ends_with_sum) >= std::ranges::count_if(columns, ends_with_number))
    evidence_column = std::ranges::find_if(columns, ends_with_sum);
  if (evidence_column == columns.end()) return;
  fail("{}: the last row looks like the totals of those above. Set the option 'skip_footer' to 1, or to 0 to keep it",
       table.place(table.rows() - 1, evidence_column - columns.begin()));
}

}  // namespace luge::io

#include "data/table/rows.hpp"

namespace luge::data {

void check_rows(const io::Table& table, std::span<const Index> rows) {
  for (const io::Column& column : table.columns) {
    require(std::ssize(column.values) == table.rows(), "the column {} has {} values, expected {} rows",
            quote_text(column.name), column.values.size(), table.rows());
  }
  for (const Index row : rows)
    require(row >= 0 && row < table.rows(), "row {} is out of range [0, {})", row, table.rows());
}

std::vector<Index> filter_non_missing_rows(const io::Table& table, std::span<const Index> rows, Index column) {
  std::vector<Index> result;
  for (const Index row : rows) {
    if (!std::isnan(table.columns[column].values[row])) result.push_back(row);
  }
  return result;
}

std::string get_category_name(const io::Column& column, double value) {
  if (std::isnan(value)) return {};
  return column.is_text() ? column.texts.at(static_cast<Index>(value)) : fmt::format("{}", value + 0.0);  // never -0
}

double get_finite_value(const io::Table& table, Index row, Index column) {
  const double value = table.columns[column].values[row];
  if (std::isinf(value))
    fail("{}: the value {} is not finite. Fix it, or add it to the option 'missing'", table.place(row, column), value);
  return value;
}

}  // namespace luge::data

#include <algorithm>
#include <cmath>

#include <luge/core/threads.hpp>
#include <luge/io/table.hpp>

#include "io/table/cell.hpp"

namespace luge::io {

Index Table::find(std::string_view name_or_index) const {
  const auto exact_match = std::ranges::find(columns, name_or_index, &Column::name);
  if (exact_match != columns.end()) return exact_match - columns.begin();
  const Index column_count = std::ssize(columns);
  const std::optional<double> index = parse_plain_number(name_or_index, 0);
  if (index && *index >= static_cast<double>(-column_count) && *index < static_cast<double>(column_count))
    return (static_cast<Index>(*index) + column_count) % column_count;
  const auto is_variant = [key = normalize_name(name_or_index)](const Column& column) {
    return normalize_name(column.name) == key;
  };
  if (has_header && std::ranges::count_if(columns, is_variant) == 1)
    return std::ranges::find_if(columns, is_variant) - columns.begin();
  constexpr Index max_listed_names = 30;
  std::string names;
  for (Index column = 0; has_header && column < std::min(column_count, max_listed_names); ++column)
    names += (column == 0 ? ": " : ", ") + quote_text(columns[column].name);
  fail("{}: there is no column {}. The file has {}{} columns, counted from 0{}{}", path.string(),
       quote_text(name_or_index), has_header ? "" : "no header and ", column_count, names,
       has_header && column_count > max_listed_names ? ", ..." : "");
}

Tensor Table::to_tensor(DType dtype) const {
  const Index column_count = std::ssize(columns);
  for (const Column& column : columns) {
    require(!column.is_text(), "{}: the column {} contains text, not numbers", path.string(), quote_text(column.name));
    require(std::ssize(column.values) == rows(), "the column {} has {} values, expected {} rows",
            quote_text(column.name), column.values.size(), rows());
  }
  Tensor result = Tensor::empty({rows(), column_count}, dtype);
  dispatch_floating(dtype, "to_tensor", [&]<class T>(T) {
    T* cells = result.mutable_data<T>();
    parallel_for(rows(), std::max<Index>(64, grain_for(column_count)), [&](Index begin, Index end) {
      for (Index column = 0; column < column_count; ++column) {
        for (Index row = begin; row < end; ++row) {
          const double value = columns[column].values[row];
          cells[row * column_count + column] = static_cast<T>(value);
          if (std::isinf(static_cast<T>(value)) && !std::isinf(value))
            fail("{}: {} does not fit in {}", place(row, column), value, dtype);
        }
      }
    });
  });
  return result;
}

std::string Table::place(Index row, Index column) const {
  return fmt::format("{}: line {}, column {} ({})", path.string(), lines.at(row), column + 1,
                     has_header ? quote_text(columns.at(column).name) : fmt::format("index {}", column));
}

std::string csv_cell(std::string text) {
  if (text.size() > 1 && text.find_first_of("=+-@\t\r") == 0 && !parse_number(text, '.')) text.insert(0, "'");
  if (text.find_first_of(",;\t\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char character : text) quoted.append(character == '"' ? 2 : 1, character);
  return quoted + '"';
}

}  // namespace luge::io

// Row and cell helpers for fitting and encoding.
#pragma once

#include <cmath>
#include <numeric>

#include <luge/io/table.hpp>

#include "io/table/cell.hpp"

namespace luge::data {

using io::format_count;
using io::normalize_name;
using io::quote_text;

inline std::vector<Index> list_all_rows(const io::Table& table) {
  std::vector<Index> rows(table.rows());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

/// Throws if one of `rows` is out of range, or if the columns of a user-built table differ in length.
void check_rows(const io::Table& table, std::span<const Index> rows);

inline std::string format_no_target_note(std::size_t row_count) {
  return fmt::format("excluded {} with no target", format_count(static_cast<Index>(row_count), "row"));
}

/// Returns those of `rows` in which `column` is not missing.
std::vector<Index> filter_non_missing_rows(const io::Table& table, std::span<const Index> rows, Index column);

/// Returns the name of the category or label in a cell; empty if the cell is missing.
std::string get_category_name(const io::Column& column, double value);

/// Returns the value of a numeric cell, or NaN if it is missing. Throws if it is infinite.
double get_finite_value(const io::Table& table, Index row, Index column);

}  // namespace luge::data

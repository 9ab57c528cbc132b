#pragma once

#include "io/table/layout.hpp"

namespace luge::io {

/// Fills `table.lines` and the column values. A column is read as numbers if its type is not `text` and each cell is
/// missing or a plain number. Any other is read as text, as is one with an integer that float64 may round.
void read_body(Table& table, const Layout& layout, const TableOptions& options, std::span<const ColumnType> types);

}  // namespace luge::io

#pragma once

#include "io/table/layout.hpp"

namespace luge::io {

/// For each column that was read as text: keeps it as text, converts it to numbers, or throws at the first invalid or
/// ambiguous cell.
void infer_column_types(Table& table, const Layout& layout, const TableOptions& options,
                        std::span<const ColumnType> types);

}  // namespace luge::io

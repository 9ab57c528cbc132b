#pragma once

#include <luge/io/table.hpp>

namespace luge::io {

/// Rows of only empty cells are skipped for training, but kept for prediction, where each row needs an output.
enum class EmptyRows : bool { skip, keep };

Table read_table(const Path& path, const TableOptions& options,
                 FunctionRef<std::vector<ColumnType>(const Table& names)> select_types, EmptyRows empty_rows);

}  // namespace luge::io

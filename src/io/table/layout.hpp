#pragma once

#include <luge/io/table.hpp>

#include "io/table/read.hpp"
#include "io/table/records.hpp"

namespace luge::io {

/// The format of a table, as detected from the file's first lines.
struct Layout {
  char delimiter;
  char quote;
  char decimal;  ///< 0 if undetermined.
  /// One per column; empty for an unnamed column, or if there is no header.
  std::vector<std::string> names{};
  Index header_line = 0;         ///< 0 if there is no header.
  Index named_column_count = 0;  ///< The number of cells in the header.
  Index used_column_count = 0;   ///< Excludes trailing columns with no name and no sampled values.
  std::vector<bool> has_text{};  ///< Per column: whether the sample has a non-numeric cell.
  Lines body{};
  EmptyRows empty_rows = EmptyRows::skip;
  std::vector<std::string> notes{};
};

Layout detect_layout(Lines lines, const TableOptions& options, EmptyRows empty_rows);

}  // namespace luge::io

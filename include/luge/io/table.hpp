// Tables in CSV and other delimited text files.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <luge/autograd/tensor.hpp>
#include <luge/core/function_ref.hpp>
#include <luge/io/file.hpp>

namespace luge::io {

struct Column {
  /// From the header, or else the column's index: "0", "1", ...
  std::string name;
  /// One per row: the number, or the text's index in `texts`. NaN where the cell is missing.
  std::vector<double> values{};
  /// The distinct texts, in order of first occurrence. Empty for a numeric column.
  std::vector<std::string> texts{};

  bool is_text() const { return !texts.empty(); }
};

struct Table {
  Path path;
  bool has_header = false;
  std::vector<Column> columns{};
  /// The 1-based line number on which each row starts.
  std::vector<Index> lines{};
  /// The number of trailing columns that were dropped for having neither a name nor a value.
  Index blank_columns = 0;
  /// The missing-value markers, copied from the options.
  std::vector<std::string> missing{};
  /// Messages for the user about skipped lines and assumptions.
  std::vector<std::string> notes{};

  Index rows() const { return std::ssize(lines); }
  /// The index of the column with this name; else with this index, which counts from the end when negative; else of the
  /// only one whose name differs just in letter case, Unicode form, spaces or underscores.
  Index find(std::string_view name_or_index) const;
  const Column& operator[](std::string_view name_or_index) const { return columns[find(name_or_index)]; }
  /// Returns `[rows, columns]`, with NaN for missing cells. Throws if a column is text.
  Tensor to_tensor(DType dtype = f32) const;
  /// A cell's location, for messages: `cars.csv: line 7, column 2 ("weight")`.
  std::string place(Index row, Index column) const;
};

/// Unset options are detected from the file. If the file is ambiguous, the error names the option to set.
struct TableOptions {
  std::optional<char> delimiter{};     ///< A space matches runs of spaces and tabs.
  std::optional<char> decimal{};       ///< '.' or ','. The other one may then be a thousands separator.
  std::optional<bool> header{};        ///< Whether the table has a header line.
  std::optional<Index> skip_lines{};   ///< The number of lines above the table.
  std::optional<Index> skip_footer{};  ///< The number of lines below it, not counting blank ones.
  /// The missing-value markers. An empty cell is always missing.
  std::vector<std::string> missing{"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "?", "null", "NULL"};
  /// Columns to read as text regardless of their contents, by name or index.
  std::vector<std::string> text{};
  Index max_bytes = Index{4} << 30;  ///< The limit on the decompressed text.
  std::optional<char> quote{};       ///< The character that encloses cells: '"', '\'', or '\0' for no quoting.
};

/// Reads UTF-8 text, gzipped or not, whose cells are separated by commas, semicolons, tabs, bars or runs of spaces.
Table read_table(const Path& path, const TableOptions& options = {});

enum class ColumnType : std::uint8_t { detect, numbers, text };

/// Reads with known types: `select_types` receives the named columns, with no rows, and returns a type for each.
Table read_table(const Path& path, const TableOptions& options,
                 FunctionRef<std::vector<ColumnType>(const Table& names)> select_types);

/// Escapes `text` as a CSV cell: quoted if necessary, and prefixed with `'` if a spreadsheet would evaluate it.
std::string csv_cell(std::string text);

}  // namespace luge::io

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <luge/core/shape.hpp>

struct csv_parser;

namespace luge::io {

inline constexpr Index max_columns = 1'000'000;

/// Complete lines of a file, each ending in a line feed.
struct Lines {
  std::string_view text;
  Index first_line_number = 1;

  /// Removes the first line, and returns it.
  std::string_view pop_line();
};

/// Splits lines into records of cells, through libcsv. Cells are trimmed.
class RecordReader {
 public:
  /// A `quote` of 0 disables quoting, since the text has no zero bytes.
  RecordReader(Lines lines, char delimiter, char quote);

  /// Returns false at the end. Skips records of only empty cells that have fewer than `min_empty_cells` cells.
  bool read_next(Index min_empty_cells = max_columns + 1);

  /// Continues at `rest`, which must be a suffix of the same text.
  void skip_to(Lines rest) { rest_ = rest; }

  const std::vector<std::string_view>& cells() const { return cells_; }
  /// The lines from the start of the current record.
  const Lines& start() const { return start_; }
  /// The lines after the current record.
  const Lines& rest() const { return rest_; }

 private:
  void parse_line(std::string_view line);
  void parse_chunk(std::string_view chunk);

  std::unique_ptr<csv_parser, void (*)(csv_parser*)> parser_;
  char delimiter_;
  Lines start_, rest_;
  bool is_complete_ = false;
  std::string bytes_;
  std::vector<std::size_t> cell_ends_;  // offsets into `bytes_`
  std::vector<std::string_view> cells_;
};

}  // namespace luge::io

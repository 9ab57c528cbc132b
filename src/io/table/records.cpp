#include "io/table/records.hpp"

#include <algorithm>

#include "io/table/cell.hpp"

#ifdef LUGE_HAS_CSV
#include <csv.h>
#endif

namespace luge::io {

std::string_view Lines::pop_line() {
  const std::string_view line = text.substr(0, text.find('\n') + 1);
  text.remove_prefix(line.size());
  ++first_line_number;
  return line;
}

#ifdef LUGE_HAS_CSV

namespace {

constexpr unsigned char lenient_options = CSV_EMPTY_IS_NULL | CSV_REPALL_NL;

void delete_parser(csv_parser* parser) {
  csv_free(parser);
  delete parser;
}

}  // namespace

RecordReader::RecordReader(Lines lines, char delimiter, char quote)
    : parser_(new csv_parser, delete_parser), delimiter_(delimiter), rest_(lines) {
  csv_init(parser_.get(), lenient_options | CSV_STRICT);
  csv_set_delim(parser_.get(), delimiter);
  csv_set_quote(parser_.get(), quote);
  csv_set_blk_size(parser_.get(), 1U << 16);  // the buffer's growth increment
}

void RecordReader::parse_chunk(std::string_view chunk) {
  const auto on_cell = [](void* cell, std::size_t size, void* self) {
    RecordReader& reader = *static_cast<RecordReader*>(self);
    const bool is_between_spaces = cell == nullptr && reader.delimiter_ == ' ';
    if (is_between_spaces || std::ssize(reader.cell_ends_) > max_columns) return;
    if (size > 0) reader.bytes_.append(static_cast<const char*>(cell), size);
    reader.cell_ends_.push_back(reader.bytes_.size());
  };
  const auto on_record_end = [](int, void* self) { static_cast<RecordReader*>(self)->is_complete_ = true; };
  while (true) {
    chunk.remove_prefix(csv_parse(parser_.get(), chunk.data(), chunk.size(), on_cell, on_record_end, this));
    if (chunk.empty()) return;
    require(csv_error(parser_.get()) == CSV_EPARSE, "line {}: out of memory", start_.first_line_number);
    require(parser_->quoted == 0,
            "line {}, column {}: text follows a closing quote. Double each quote inside quotes, or set the option "
            "'quote' or 'delimiter'",
            start_.first_line_number, cell_ends_.size() + 1);
    // A quote inside a cell that did not start with one, as in 5" nail, is literal.
    csv_set_opts(parser_.get(), lenient_options);
    chunk.remove_prefix(csv_parse(parser_.get(), chunk.data(), 1, on_cell, on_record_end, this));
    csv_set_opts(parser_.get(), lenient_options | CSV_STRICT);
  }
}

void RecordReader::parse_line(std::string_view line) {
  // libcsv supports one delimiter at a time, and a run of spaces may contain tabs.
  for (std::size_t tab = 0; delimiter_ == ' ' && (tab = line.find('\t')) != std::string_view::npos;) {
    parse_chunk(line.substr(0, tab));
    csv_set_delim(parser_.get(), '\t');
    parse_chunk("\t");
    csv_set_delim(parser_.get(), ' ');
    line.remove_prefix(tab + 1);
  }
  parse_chunk(line);
}

#else

RecordReader::RecordReader(Lines /*lines*/, char delimiter, char /*quote*/)
    : parser_(nullptr, nullptr), delimiter_(delimiter) {
  fail("this build of luge cannot read tables: install libcsv, and set it up with -Dcsv=enabled");
}

void RecordReader::parse_line(std::string_view /*line*/) {}

#endif

bool RecordReader::read_next(Index min_empty_cells) {
  while (!rest_.text.empty()) {
    start_ = rest_;
    bytes_.clear();
    cell_ends_.clear();
    for (is_complete_ = false; !is_complete_;) {
      require(!rest_.text.empty(), "line {}, column {}: a quote is never closed. Close it, or set the option 'quote'",
              start_.first_line_number, cell_ends_.size() + 1);
      parse_line(rest_.pop_line());
    }
    require(std::ssize(cell_ends_) <= max_columns, "line {}: a table has at most {} columns", start_.first_line_number,
            max_columns);
    if (cell_ends_.empty()) cell_ends_.push_back(0);  // a blank line is one empty cell
    cells_.resize(cell_ends_.size());
    for (std::size_t column = 0, begin = 0; column < cell_ends_.size(); begin = cell_ends_[column++])
      cells_[column] = trim_whitespace({bytes_.data() + begin, cell_ends_[column] - begin});
    if (std::ssize(cells_) >= min_empty_cells || !std::ranges::all_of(cells_, &std::string_view::empty)) return true;
  }
  return false;
}

}  // namespace luge::io

#include "io/table/body.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include <luge/core/threads.hpp>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

constexpr double missing_value = std::numeric_limits<double>::quiet_NaN();

// Assigns codes to texts in order of first occurrence. Open addressing, since an ID column has millions of texts.
class Dictionary {
 public:
  Index get_code(std::string_view text) {
    if (2 * texts.size() >= slots_.size()) grow_slots();
    const auto hash = static_cast<std::uint32_t>(std::hash<std::string_view>{}(text));
    Slot& slot = find_slot(hash, [&](const Slot& other) { return other.hash == hash && texts[other.code] == text; });
    if (slot.code == empty_code) {
      slot = {hash, static_cast<std::uint32_t>(texts.size())};
      texts.emplace_back(text);
    }
    return slot.code;
  }

  std::vector<std::string> texts;

 private:
  static constexpr std::uint32_t empty_code = -1;
  struct Slot {
    std::uint32_t hash = 0, code = empty_code;
  };

  Slot& find_slot(std::size_t hash, const auto& matches) {
    for (;; ++hash) {
      Slot& slot = slots_[hash & (slots_.size() - 1)];
      if (slot.code == empty_code || matches(slot)) return slot;
    }
  }

  void grow_slots() {
    require(texts.size() < empty_code / 2, "a text column has too many distinct values");
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(std::max<std::size_t>(4, 2 * slots_.size())))) {
      if (slot.code != empty_code) find_slot(slot.hash, [](const Slot&) { return false; }) = slot;
    }
  }

  std::vector<Slot> slots_;
};

// Text copied from a web page has no-break spaces, which look the same as ordinary ones.
std::string replace_no_break_spaces(std::string text) {
  if (!text.contains(no_break_space) || parse_any_number(text)) return text;
  std::size_t end = 0;
  for (std::size_t offset = 0; offset < text.size(); ++offset) {
    const bool is_no_break_space = std::string_view(text).substr(offset).starts_with(no_break_space);
    text[end++] = is_no_break_space ? ' ' : text[offset];
    if (is_no_break_space) ++offset;
  }
  text.resize(end);
  return text;
}

// The lines that one thread parses, directly into the columns from `first_row` on.
struct Chunk {
  Lines lines;
  Index first_row = 0;
  Index row_count = 0;
  std::vector<Dictionary> dictionaries{};  // per column
  std::vector<bool> has_non_number{};      // per column: read as numeric, but has a non-numeric cell
};

class BodyReader {
 public:
  BodyReader(Table& table, const Layout& layout, const TableOptions& options, std::vector<char> as_text)
      : table_(table), layout_(layout), missing_(options.missing), as_text_(std::move(as_text)) {}

  void read_rows() {
    const Index chunk_bytes =
        std::max(std::clamp<Index>(std::ssize(layout_.body.text) / 4, 1 << 14, 1 << 20), 256 * column_count());
    try {
      read_chunks(chunk_bytes);
    } catch (const Error&) {
      if (chunks_.size() == 1) throw;
      // A chunk boundary may be inside quotes. If not, a single chunk reports the first error in the file.
      read_chunks(std::ssize(layout_.body.text));
    }
    parallel_for(column_count(), grain_for(std::ssize(table_.lines)), [&](Index begin, Index end) {
      for (Index column = begin; column < end; ++column) {
        if (as_text_[column]) merge_texts(column);
        compact_rows(table_.columns[column].values);
      }
    });
    compact_rows(table_.lines);
  }

 private:
  Index column_count() const { return std::ssize(table_.columns); }

  void read_chunks(Index chunk_bytes) {
    split_into_chunks(chunk_bytes);
    const auto read_all_chunks = [&] {
      parallel_tasks(std::ssize(chunks_), [&](Index index) { read_chunk(chunks_[index]); });
    };
    read_all_chunks();
    const std::vector<char> initial_as_text = as_text_;
    for (const Chunk& chunk : chunks_) {
      for (Index column = 0; column < column_count(); ++column)
        as_text_[column] = as_text_[column] || chunk.has_non_number[column];
    }
    if (as_text_ != initial_as_text) read_all_chunks();
  }

  // Splits at line ends, and allocates the maximum number of rows that each chunk could have.
  void split_into_chunks(Index chunk_bytes) {
    chunks_.clear();
    Index row_capacity = 0;
    for (Lines rest = layout_.body; !rest.text.empty();) {
      Lines lines = rest;
      while (!rest.text.empty() && rest.text.data() - lines.text.data() < chunk_bytes) rest.pop_line();
      lines.text.remove_suffix(rest.text.size());
      chunks_.push_back({.lines = lines, .first_row = row_capacity});
      row_capacity +=
          std::min(rest.first_line_number - lines.first_line_number, std::ssize(lines.text) / column_count());
    }
    table_.lines.resize(row_capacity);
    parallel_for(column_count(), grain_for(row_capacity), [&](Index begin, Index end) {
      for (Index column = begin; column < end; ++column) table_.columns[column].values.resize(row_capacity);
    });
  }

  void read_chunk(Chunk& chunk) const {
    chunk.dictionaries.assign(column_count(), {});
    chunk.has_non_number.assign(column_count(), false);
    const bool has_plain_lines = std::string_view(",;\t|").contains(layout_.delimiter);
    RecordReader reader(chunk.lines, layout_.delimiter, layout_.quote);
    Index row = chunk.first_row;
    for (; !reader.rest().text.empty(); ++row) {
      Lines rest = reader.rest();
      if (has_plain_lines && read_plain_line(rest.pop_line(), row, chunk)) {
        table_.lines[row] = rest.first_line_number - 1;
        reader.skip_to(rest);
        continue;
      }
      // A blank line can be a row only in a table of one column.
      if (!(layout_.empty_rows == EmptyRows::keep ? reader.read_next(std::min<Index>(column_count(), 2))
                                                  : reader.read_next()))
        break;
      const Index cell_count = std::ssize(reader.cells());
      if (cell_count != column_count()) {
        fail(
            "line {}, column {}: this line has {}, but the table has {}. Fix it, or set the option 'delimiter' or "
            "'skip_footer'",
            reader.start().first_line_number, std::min(cell_count, column_count()) + 1,
            format_count(cell_count, "cell"), format_count(column_count(), "column"));
      }
      table_.lines[row] = reader.start().first_line_number;
      for (Index column = 0; column < cell_count; ++column)
        table_.columns[column].values[row] = parse_cell(reader.cells()[column], column, chunk);
    }
    chunk.row_count = row - chunk.first_row;
  }

  // Fast path for a complete row with no quotes: parsing a number also finds the cell's end, which halves the time.
  // Returns false for any other line, which libcsv then parses.
  bool read_plain_line(std::string_view line, Index row, Chunk& chunk) const {
    const Index cell_count = column_count();
    if (std::ssize(line) < cell_count || line.contains(layout_.quote)) return false;
    const char* cursor = line.data();
    const char* const line_end = &line.back();
    bool is_blank = true;
    for (Index column = 0; column < cell_count; ++column, ++cursor) {
      if (cursor > line_end) return false;
      const char terminator = column + 1 < cell_count ? layout_.delimiter : '\n';
      double& value = table_.columns[column].values[row];
      __builtin_prefetch(&value + 8, 1);  // the hardware prefetcher tracks too few streams for a wide table
      const char* end = as_text_[column] ? nullptr : parse_leading_number(cursor, line_end, value);
      if (end != nullptr && *end == terminator && !missing_.contains(value) && !may_be_rounded(value)) {
        is_blank = false;
      } else {
        end = std::find(cursor, line_end, layout_.delimiter);
        if (*end != terminator) return false;
        const std::string_view cell = trim_whitespace({cursor, end});
        is_blank = is_blank && cell.empty();
        value = parse_cell(cell, column, chunk);
      }
      cursor = end;
    }
    return !is_blank;
  }

  // Returns the end of the number, or null.
  const char* parse_leading_number(const char* cursor, const char* end, double& value) const {
    Index integer = 0;
    const bool has_decimal_point = layout_.decimal == '.';
    const auto [number_end, error] =
        has_decimal_point ? std::from_chars(cursor, end, value) : std::from_chars(cursor, end, integer);
    if (!has_decimal_point) value = static_cast<double>(integer);
    return error == std::errc{} ? number_end : nullptr;
  }

  double parse_cell(std::string_view cell, Index column, Chunk& chunk) const {
    if (as_text_[column])
      return missing_.contains(cell) ? missing_value : static_cast<double>(chunk.dictionaries[column].get_code(cell));
    if (const auto number = parse_plain_number(cell, layout_.decimal)) {
      if (missing_.contains(*number)) return missing_value;
      if (!may_be_rounded(*number) || !is_integer_literal(cell)) return *number;
    }
    if (!missing_.contains(cell)) chunk.has_non_number[column] = true;
    return missing_value;
  }

  // Remaps each chunk's local codes to column-wide codes.
  void merge_texts(Index index) {
    Column& column = table_.columns[index];
    Dictionary merged;
    for (Chunk& chunk : chunks_) {
      std::vector<Index> codes;
      for (std::string& text : std::exchange(chunk.dictionaries[index], {}).texts)
        codes.push_back(merged.get_code(replace_no_break_spaces(std::move(text))));
      for (double& value : std::span(column.values).subspan(chunk.first_row, chunk.row_count)) {
        if (!std::isnan(value)) value = static_cast<double>(codes[static_cast<Index>(value)]);
      }
    }
    column.texts = std::move(merged.texts);
  }

  // Blank lines and multi-line cells leave unused rows at the end of a chunk.
  void compact_rows(auto& values) const {
    auto end = values.begin();
    for (const Chunk& chunk : chunks_) {
      const auto first = values.begin() + chunk.first_row;
      end = first == end ? end + chunk.row_count : std::copy(first, first + chunk.row_count, end);
    }
    values.erase(end, values.end());
  }

  Table& table_;
  const Layout& layout_;
  MissingMarkers missing_;
  std::vector<char> as_text_;
  std::vector<Chunk> chunks_;
};

}  // namespace

void read_body(Table& table, const Layout& layout, const TableOptions& options, std::span<const ColumnType> types) {
  std::vector<char> as_text(layout.has_text.begin(), layout.has_text.end());
  for (std::size_t column = 0; column < types.size(); ++column)
    as_text[column] = as_text[column] || types[column] == ColumnType::text;
  BodyReader(table, layout, options, std::move(as_text)).read_rows();
}

}  // namespace luge::io

#include "io/table/read.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "io/input.hpp"
#include "io/table/body.hpp"
#include "io/table/cell.hpp"
#include "io/table/footer_detection.hpp"
#include "io/table/types.hpp"

namespace luge::io {
namespace {

void validate_options(const TableOptions& options) {
  const char delimiter = options.delimiter.value_or(',');
  require(delimiter == '\t' || (delimiter >= ' ' && delimiter <= '~' && delimiter != '"'),
          "the option 'delimiter' cannot be {}", quote_text({&delimiter, 1}));
  require(options.decimal.value_or('.') == '.' || options.decimal == ',',
          "the option 'decimal' must be '.' or ',', got {:?}", options.decimal.value_or('.'));
  const char quote = options.quote.value_or('"');
  require((quote == '"' || quote == '\'' || quote == 0) && quote != delimiter,
          "the option 'quote' must be a double quote, a single quote or 0, and differ from 'delimiter'; got {}",
          quote_text({&quote, 1}));
  require(options.skip_lines.value_or(0) >= 0 && options.skip_footer.value_or(0) >= 0,
          "the options 'skip_lines' and 'skip_footer' cannot be negative, got {} and {}",
          options.skip_lines.value_or(0), options.skip_footer.value_or(0));
}

// `text` is the input read so far. Its first `checked_size` bytes were already validated.
void require_text(std::string_view text, std::size_t checked_size) {
  const std::size_t zero_offset = text.find('\0', checked_size);
  require(!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF") &&
              !(zero_offset < 2 && text.size() > zero_offset + 2 && text[zero_offset + 1] != 0 &&
                text[zero_offset + 2] == 0),
          "line 1, column 1: the file is in UTF-16 or UTF-32. Save it as UTF-8");
  const std::string_view file_type = describe_file_type(text.data(), text.size());
  require(file_type.empty(), "this is not a text table{}", file_type);
  if (zero_offset == std::string_view::npos) return;
  fail("line {}: this is not a text table: it has a zero byte",
       1 + std::ranges::count(text.substr(0, zero_offset), '\n'));
}

// Returns the file's text with no byte-order mark, and with every line ending normalized to a line feed.
std::string read_text(const Path& path, Index max_bytes) {
  const auto require_size = [&](Index bytes) {
    require(bytes <= max_bytes, "the table is larger than the option 'max_bytes', which is {}", max_bytes);
  };
  InputFile file(path);
  const Index stored_bytes = io::file_size(path);
  require_size(stored_bytes);
  const Index block_bytes = std::clamp<Index>(stored_bytes + 1, 1 << 12, 1 << 20);
  std::string text;
  text.reserve(stored_bytes + block_bytes);
  // Without huge pages, the page faults take longer than reading the file.
  const auto address = static_cast<Index>(reinterpret_cast<std::intptr_t>(text.data()));
  if (stored_bytes > 4 * block_bytes)
    madvise(text.data() + round_up(address, block_bytes) - address, stored_bytes, MADV_HUGEPAGE);
  for (Index size = 0; size == std::ssize(text); size += block_bytes) {
    text.resize(size + block_bytes);
    text.resize(size + file.read(&text[size], block_bytes));
    require_size(std::ssize(text));
    require_text(text, size);
  }
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());

  std::size_t end = std::min(text.find('\r'), text.size());
  for (std::size_t offset = end; offset < text.size();) {
    const std::size_t next = std::min(text.find('\r', ++offset), text.size());
    if (text[offset] != '\n') text[end++] = '\n';
    std::memmove(&text[end], &text[offset], next - offset);
    end += next - offset;
    offset = next;
  }
  text.resize(end);
  // Blank lines at the end are never rows.
  text.resize(std::min(text.find('\n', text.find_last_not_of(" \n") + 1), text.size()));
  text += '\n';
  return text;
}

std::string_view remove_last_lines(std::string_view text, Index count) {
  while (count > 0 && !text.empty()) {
    const std::size_t line_start = text.substr(0, text.size() - 1).rfind('\n') + 1;
    if (text.find_first_not_of(",;| \t\n", line_start) != std::string_view::npos) --count;
    text = text.substr(0, line_start);
  }
  return text;
}

void assign_column_names(Table& table, const Layout& layout) {
  std::unordered_set<std::string_view> used_names;
  for (const std::string& name : layout.names) {
    const std::size_t column = table.columns.size();
    require(is_utf8(name), "line {}, column {}: {} is not UTF-8. Save the file as UTF-8", layout.header_line,
            column + 1, quote_text(name));
    require(name.empty() || used_names.insert(name).second,
            "line {}, column {}: two columns are named {}. Rename one, or set the options 'skip_lines' and 'header'",
            layout.header_line, column + 1, quote_text(name));
    table.columns.push_back({name});
  }
  for (std::size_t column = 0; column < layout.names.size(); ++column) {
    std::string& name = table.columns[column].name;
    if (!name.empty()) continue;
    for (name = std::to_string(column); used_names.contains(name);) name += '_';
  }
}

void reject_repeated_header(const Table& table, const Layout& layout) {
  if (layout.named_column_count < 2) return;
  for (Index row = 0; row < table.rows(); ++row) {
    const auto matches_column_name = [&](const Column& column, const std::string& name) {
      const double code = column.values[row];
      return std::isnan(code) ? name.empty() : column.is_text() && column.texts[static_cast<Index>(code)] == name;
    };
    require(!std::ranges::equal(table.columns, layout.names, matches_column_name),
            "line {}, column 1: this line repeats the header of line {}. Remove it, or set the option 'header' if both "
            "are rows",
            table.lines[row], layout.header_line);
  }
}

// Spreadsheets write trailing delimiters for columns that were once in use.
void drop_unused_columns(Table& table, const Layout& layout) {
  while (std::ssize(table.columns) > layout.used_column_count &&
         std::ranges::all_of(table.columns.back().values, [](double value) { return std::isnan(value); }))
    table.columns.pop_back();
  table.blank_columns = std::ssize(layout.names) - std::ssize(table.columns);
  require(!table.has_header || std::ssize(table.columns) <= layout.named_column_count,
          "line {}, column {}: the header has {} cells, but the rows below have {}. Fix it, or set the option "
          "'skip_lines' or 'delimiter'",
          layout.header_line, layout.named_column_count + 1, layout.named_column_count, table.columns.size());
}

Table read_columns(const Path& path, const Layout& layout, const TableOptions& options,
                   FunctionRef<std::vector<ColumnType>(const Table&)> select_types) {
  Table table{.path = path, .has_header = layout.header_line > 0, .missing = options.missing, .notes = layout.notes};
  assign_column_names(table, layout);

  // Indices that count from the end must not count the columns that are about to be dropped.
  Table names = table;
  names.columns.resize(layout.used_column_count);
  names.blank_columns = std::ssize(table.columns) - layout.used_column_count;
  std::vector<ColumnType> types = select_types ? select_types(names) : std::vector<ColumnType>(names.columns.size());
  require(types.size() == names.columns.size(), "got {} types for {} columns", types.size(), names.columns.size());
  for (const std::string& name : options.text) types[names.find(name)] = ColumnType::text;
  types.resize(table.columns.size());

  read_body(table, layout, options, types);
  require(table.rows() > 0, "the table has a header but no rows");
  reject_repeated_header(table, layout);
  infer_column_types(table, layout, options, types);
  drop_unused_columns(table, layout);
  return table;
}

}  // namespace

Table read_table(const Path& path, const TableOptions& options,
                 FunctionRef<std::vector<ColumnType>(const Table&)> select_types, EmptyRows empty_rows) {
  return add_path_context(path, [&] {
    validate_options(options);
    const std::string text = read_text(path, options.max_bytes);
    Layout layout = detect_layout({remove_last_lines(text, options.skip_footer.value_or(0))}, options, empty_rows);
    Table table = read_columns(path, layout, options, select_types);
    if (std::ssize(table.columns) > layout.used_column_count) {
      // A trailing column has values only after the sampled rows, so negative indices resolved to the wrong columns.
      layout.used_column_count = std::ssize(table.columns);
      table = read_columns(path, layout, options, select_types);
    }
    if (!options.skip_footer) reject_totals_row(table);
    return table;
  });
}

Table read_table(const Path& path, const TableOptions& options,
                 FunctionRef<std::vector<ColumnType>(const Table&)> select_types) {
  return read_table(path, options, select_types, EmptyRows::skip);
}

Table read_table(const Path& path, const TableOptions& options) { return read_table(path, options, {}); }

}  // namespace luge::io

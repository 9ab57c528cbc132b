#include "io/table/layout.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <ranges>

#include "io/table/cell.hpp"
#include "io/table/header_evidence.hpp"
#include "io/table/other_formats.hpp"
#include "io/table/sample.hpp"

namespace luge::io {
namespace {

// Whether a blank line follows the first record, and not the second.
bool is_followed_by_blank_line(std::span<const Record> records) {
  return records.size() > 2 && records[0].rest.first_line_number < records[1].start.first_line_number &&
         records[1].rest.first_line_number == records[2].start.first_line_number;
}

// Classifies records as titles, the header or rows, by comparing them with the later cells of each column.
class LayoutDetector {
 public:
  LayoutDetector(const Sample& sample, const TableOptions& options) : sample_(sample), missing_(options.missing) {
    for (Index column = 0; column < sample.width; ++column) {
      const CellTypeCounts second_half_counts = count_cell_types(sample.get_second_half(), column);
      is_empty_column_.push_back(second_half_counts.number_count + second_half_counts.text_count == 0);
      type_counts_.push_back(is_empty_column_.back() ? count_cell_types(sample.records, column) : second_half_counts);
    }
    std::vector<Index> filled_counts;
    for (const Record& record : sample.get_second_half()) filled_counts.push_back(count_filled_cells(record));
    std::ranges::sort(filled_counts);
    median_filled_count_ = filled_counts[(filled_counts.size() - 1) / 2];
  }

  bool is_numeric(Index column) const {
    return type_counts_[column].number_count >= std::max<Index>(1, type_counts_[column].text_count);
  }
  bool has_text(Index column) const { return type_counts_[column].text_count > 0; }

  bool is_numeric_row(const Record& record) const {
    const NumericCells numeric_cells = parse_numeric_columns(record);
    return !numeric_cells.numbers.empty() && numeric_cells.text_columns.empty();
  }

  // Whether `is_numeric_row(records[0])`, or else whether the text of `records[0]` recurs in the other records.
  bool resembles_row(std::span<const Record> records) const {
    return is_numeric_row(records[0]) || (parse_numeric_columns(records[0]).text_columns.empty() &&
                                          compare_text_columns(records[0], records.subspan(1)).recurring_count > 0);
  }

  // Whether `records[0]` is a title: narrower than the table, or padded to its width with empty cells, or followed by a
  // blank line and the header.
  bool is_title(std::span<const Record> records) const {
    const Record& record = records[0];
    const Index common_width = std::min(record.width(), sample_.width);
    const bool matches_width =
        std::all_of(record.cells.begin() + common_width, record.cells.end(), std::mem_fn(&std::string::empty)) &&
        (common_width == sample_.width || (common_width + 1 == sample_.width && is_empty_column_[common_width]));
    if (!matches_width) return true;
    if (is_followed_by_blank_line(records)) {
      const NumericCells next_cells = parse_numeric_columns(records[1]);
      if (next_cells.numbers.empty() && next_cells.text_columns.size() > 1) return true;
    }
    if (is_numeric_row(record)) return false;
    // Columns that only a few rows fill do not count, unless the next line names them.
    const Index next_count =
        records.size() > 1 && !resembles_row(records.subspan(1)) ? count_filled_cells(records[1]) : 0;
    return 2 * count_filled_cells(record) <= std::max(median_filled_count_, next_count);
  }

  bool is_header(std::span<const Record> records) const {
    const Record& first = records[0];
    const auto later_records = records.subspan(1);
    const NumericCells numeric_cells = parse_numeric_columns(first);
    const TextEvidence evidence = compare_text_columns(first, later_records);
    if (!numeric_cells.text_columns.empty()) {
      // One word among numbers could be a typo in the first row.
      if (numeric_cells.numbers.empty() && (numeric_cells.text_columns.size() > 1 || evidence.recurring_count == 0))
        return true;
      throw_ambiguous_header(first, numeric_cells.text_columns[0]);
    }
    if (numeric_cells.numbers.empty()) {
      // With only text columns, a header has values that are improbably new for a row, and differ in format.
      if (later_records.empty()) return true;
      const bool is_new = evidence.recurring_count == 0 && evidence.novelty_probability <= 0.25 &&
                          evidence.digit_match_count == 0 && evidence.name_score >= 2;
      // In a single column, nothing else distinguishes a title above the header from a header above a rare value.
      if (is_new && !is_followed_by_blank_line(records) && (sample_.width > 1 || resembles_row(later_records)))
        return true;
      if (evidence.recurring_count > 0 && evidence.outlier_count == 0) return false;
      throw_ambiguous_header(first, 0);
    }
    // Numbers can be names too: 0, 1, 2 from pandas, years or wavelengths.
    std::vector<Index> numeric_columns;
    for (Index column = 0; column < std::min(first.width(), sample_.width); ++column) {
      if (is_numeric(column) && !missing_.contains(first.cells[column])) numeric_columns.push_back(column);
    }
    const bool is_outlier = later_records.size() >= 20 && evidence.recurring_count == 0 && evidence.outlier_count > 0 &&
                            std::ranges::is_sorted(numeric_cells.numbers);
    if (is_outlier || has_numeric_names(records, numeric_columns, evidence.recurring_count > 0))
      throw_ambiguous_header(first, 0);
    return false;
  }

  char detect_decimal_mark(std::span<const Record> rows) const {
    DecimalVote vote;
    for (; !rows.empty() && !vote.is_decided(std::ssize(rows) * sample_.width); rows = rows.subspan(1)) {
      for (Index column = 0; column < std::min(rows[0].width(), sample_.width); ++column) {
        if (is_numeric(column) && !has_text(column)) vote.add(rows[0].cells[column]);
      }
    }
    return vote.get_winner();
  }

 private:
  struct CellTypeCounts {
    Index number_count = 0, text_count = 0;
  };

  struct NumericCells {
    std::vector<double> numbers;
    std::vector<Index> text_columns;  // the numeric columns in which the record has text
  };

  struct TextEvidence {
    Index recurring_count = 0;       // cells that recur below
    Index outlier_count = 0;         // cells that do not, though every other value in their column is frequent
    Index digit_match_count = 0;     // new cells that have digits, as do those below: dates or codes
    Index name_score = 0;            // the sum of `score_as_name` over the new cells
    double novelty_probability = 1;  // that a row has new values in all the columns where this record does
  };

  Index count_filled_cells(const Record& record) const {
    // The first cell always counts: a column of row numbers often has no name.
    return 1 + std::count_if(record.cells.begin() + 1, record.cells.begin() + std::min(record.width(), sample_.width),
                             [](const std::string& cell) { return !cell.empty(); });
  }

  CellTypeCounts count_cell_types(std::span<const Record> records, Index column) const {
    CellTypeCounts result;
    for (const Record& record : records) {
      if (record.width() == sample_.width && !missing_.contains(record.cells[column]))
        ++(parse_any_number(record.cells[column]) ? result.number_count : result.text_count);
    }
    return result;
  }

  NumericCells parse_numeric_columns(const Record& record) const {
    NumericCells numeric_cells;
    for (Index column = 0; column < std::min(record.width(), sample_.width); ++column) {
      if (!is_numeric(column) || missing_.contains(record.cells[column])) continue;
      if (const auto number = parse_any_number(record.cells[column])) {
        numeric_cells.numbers.push_back(number->value);
      } else {
        numeric_cells.text_columns.push_back(column);
      }
    }
    return numeric_cells;
  }

  TextEvidence compare_text_columns(const Record& first, std::span<const Record> later_records) const {
    TextEvidence evidence;
    // Concatenated files repeat their header, which does not make it a row.
    const bool could_be_names = first.width() > 1 && parse_numeric_columns(first).numbers.empty();
    for (Index column = 0; column < std::min(first.width(), sample_.width); ++column) {
      if (is_numeric(column) || missing_.contains(first.cells[column])) continue;
      std::map<std::string_view, Index> counts;
      for (const Record& record : later_records) {
        if (record.width() == sample_.width && !(could_be_names && record.cells == first.cells))
          ++counts[record.cells[column]];
      }
      const auto count_rarer_than = [&](Index frequency) {
        return std::ranges::count_if(counts, [&](const auto& entry) { return entry.second < frequency; });
      };
      if (counts.contains(first.cells[column])) {
        ++evidence.recurring_count;
        continue;
      }
      if (has_digit(first.cells[column]) && !counts.empty() && has_digit(counts.rbegin()->first))
        ++evidence.digit_match_count;
      evidence.novelty_probability *=
          static_cast<double>(count_rarer_than(2) + 1) / static_cast<double>(later_records.size() + 1);
      evidence.outlier_count += count_rarer_than(5) == 0 ? 1 : 0;
      std::erase_if(counts, [&](const auto& entry) { return missing_.contains(entry.first); });
      evidence.name_score += score_as_name(first.cells[column], counts);
    }
    return evidence;
  }

  [[noreturn]] static void throw_ambiguous_header(const Record& record, Index column) {
    fail(
        "line {}, column {}: the line with {} could be the header or a row. Set the option 'header', or 'skip_lines' "
        "if it is neither",
        record.start.first_line_number, column + 1, quote_text(record.cells[column]));
  }

  const Sample& sample_;
  MissingMarkers missing_;
  std::vector<CellTypeCounts> type_counts_;
  std::vector<bool> is_empty_column_;  // in the second half of the sample
  Index median_filled_count_ = 0;
};

}  // namespace

Layout detect_layout(Lines lines, const TableOptions& options, EmptyRows empty_rows) {
  for (Index skipped = 0; skipped < options.skip_lines.value_or(0) && !lines.text.empty(); ++skipped) lines.pop_line();
  reject_other_formats(lines, options);
  const Sample sample = read_sample(lines, options);
  const LayoutDetector detector(sample, options);

  const std::span records(sample.records);
  auto first = records.begin();
  while (first != records.end() && detector.is_title({first, records.end()})) ++first;
  if (options.skip_lines || first == records.end()) first = records.begin();
  // With `header = true`, a single line above the rows is the header, not a title.
  if (options.header == true && first == records.begin() + 1 && records[0].width() == sample.width &&
      detector.resembles_row({first, records.end()}))
    --first;
  const bool has_header = options.header ? *options.header : detector.is_header({first, records.end()});
  const auto require_width = [&](const Record& record, Index width) {
    require(width == sample.width,
            "line {}, column {}: this line has {}, but the rows below have {}. Fix it, or set the option "
            "'skip_lines' or 'delimiter'",
            record.start.first_line_number, std::min(width, sample.width) + 1, format_count(width, "cell"),
            sample.width);
  };

  const auto first_row = first + (has_header ? 1 : 0);
  Layout layout{.delimiter = sample.delimiter,
                .quote = sample.quote,
                .decimal = options.decimal.value_or(detector.detect_decimal_mark({first_row, records.end()})),
                .body = first_row == records.begin() ? lines : std::prev(first_row)->rest,
                .empty_rows = empty_rows};
  for (const Record& title : std::span(records.begin(), first)) {
    // With no header to mark the start, such a line could also be a malformed header or row.
    const bool is_comment = title.cells[0].find_first_of("#|") == 0 || title.cells[0].starts_with("sep=");
    if (has_header ? detector.resembles_row({first, records.end()}) : !is_comment) {
      require_width(title, title.width());
      fail("line {}, column 1: the line with {} could be a title, the header or a row. Set the option 'skip_lines'",
           title.start.first_line_number, quote_text(title.cells[0]));
    }
    layout.notes.push_back(fmt::format("skipped line {}, above the table: {}", title.start.first_line_number,
                                       quote_text(trim_whitespace(Lines(title.start).pop_line()))));
  }
  if (has_header) {
    const auto is_numeric = [&](Index column) { return detector.is_numeric(column); };
    if (!options.header && std::ranges::none_of(std::views::iota(Index{0}, sample.width), is_numeric)) {
      layout.notes.push_back(fmt::format(
          "assumed that line {} is the header of an all-text table. If it is a row, set the option 'header'",
          first->start.first_line_number));
    }
    layout.header_line = first->start.first_line_number;
    layout.names = first->cells;
    while (std::ssize(layout.names) > sample.width && layout.names.back().empty()) layout.names.pop_back();
    layout.named_column_count = std::ssize(layout.names);
    if (layout.named_column_count + 1 != sample.width) require_width(*first, layout.named_column_count);
  }
  layout.names.resize(sample.width);
  const auto is_unused = [&](Index column) {
    return std::all_of(first, records.end(),
                       [&](const Record& record) { return column >= record.width() || record.cells[column].empty(); });
  };
  layout.used_column_count = sample.width;
  while (layout.used_column_count > 1 && is_unused(layout.used_column_count - 1)) --layout.used_column_count;
  for (Index column = 0; column < sample.width; ++column) layout.has_text.push_back(detector.has_text(column));
  return layout;
}

}  // namespace luge::io

#include "io/table/sample.hpp"

#include <algorithm>
#include <map>
#include <ranges>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

// Analyzing a sampled cell is far slower than parsing one, so a wide table's sample has fewer records.
Index get_record_limit(Index sampled_cell_count) {
  return sampled_cell_count < 8'000 ? 400 : sampled_cell_count < 200'000 ? 32 : 8;
}

Sample split_with_quote(Lines lines, char delimiter, char quote) {
  Sample sample{delimiter, quote};
  RecordReader reader(lines, delimiter, quote);
  try {
    Index cell_count = 0;
    for (Index record_count = 0; record_count < get_record_limit(cell_count) && reader.read_next(); ++record_count) {
      sample.records.push_back({{reader.cells().begin(), reader.cells().end()}, reader.start(), reader.rest()});
      cell_count += sample.records.back().width();
    }
  } catch (const Error&) {
    sample.error = std::current_exception();
  }
  std::map<Index, Index> votes;
  for (const Record& record : sample.records) ++votes[record.width()];
  for (const Record& record : sample.get_second_half()) ++votes[record.width()];
  for (const Record& record : sample.records) {
    if (votes[record.width()] > votes[sample.width]) sample.width = record.width();
  }
  return sample;
}

// Files separated by tabs or bars are often written with no quoting. Such a file is rectangular line by line, and has
// cells that start with a quote but are not valid quoted cells. Quoting would reject it, or merge its rows.
bool has_literal_quotes(Lines lines, char delimiter) {
  if ((delimiter != '\t' && delimiter != '|') || !lines.text.contains('"')) return false;
  Index line_count = 0, delimiter_count = 0, valid_count = 0, invalid_count = 0, title_count = 0;
  while (!lines.text.empty()) {
    const std::string_view line = lines.pop_line();
    if (trim_whitespace(line).empty()) continue;
    const Index line_delimiter_count = std::ranges::count(line, delimiter);
    if (line_delimiter_count < delimiter_count) return false;
    if (line_delimiter_count > delimiter_count) title_count = line_count;
    delimiter_count = line_delimiter_count;
    ++line_count;
    if (!line.contains('"')) continue;
    for (const auto field : std::views::split(line, delimiter)) {
      const std::string_view cell = trim_whitespace(std::string_view(field));
      if (cell.starts_with('"'))
        ++(cell.ends_with('"') && std::ranges::count(cell, '"') % 2 == 0 ? valid_count : invalid_count);
    }
  }
  return invalid_count > 0 && 2 * valid_count < line_count && 2 * title_count < line_count;
}

// Whether every cell of the first record starts with a single quote, or some cell in most records, and none has a
// double quote.
bool has_single_quotes(const Sample& sample) {
  const auto is_quoted = [](const std::string& cell) { return cell.starts_with('\''); };
  const auto has_quoted_cell = [&](const Record& record) { return std::ranges::any_of(record.cells, is_quoted); };
  const auto has_double_quote = [](const Record& record) { return Lines(record.start).pop_line().contains('"'); };
  const std::vector<Record>& records = sample.records;
  return !records.empty() && std::ranges::none_of(records, has_double_quote) &&
         (2 * std::ranges::count_if(records, has_quoted_cell) >= std::ssize(records) ||
          (records[0].width() > 1 && std::ranges::all_of(records[0].cells, is_quoted)));
}

Sample split_records(Lines lines, char delimiter, const TableOptions& options) {
  if (options.quote) return split_with_quote(lines, delimiter, *options.quote);
  Sample sample = split_with_quote(lines, delimiter, has_literal_quotes(lines, delimiter) ? '\0' : '"');
  if (sample.error || delimiter == '\'' || !has_single_quotes(sample)) return sample;
  Sample single_quoted = split_with_quote(lines, delimiter, '\'');
  return single_quoted.error ? sample : single_quoted;
}

// How well a candidate delimiter splits the sample.
struct DelimiterScore {
  Sample sample;
  Index uniform_record_count = 0;  // records of the most common width
  // The other fields cover the second half. Counting cells instead of digits would count a number split at its decimal
  // comma twice.
  Index numeric_digit_count = 0;
  bool has_text = false;
  bool has_unsplit_delimiters = false;

  explicit DelimiterScore(Sample candidate) : sample(std::move(candidate)) {
    uniform_record_count = std::ranges::count(sample.records, sample.width, &Record::width);
    Index unsplit_record_count = 0;
    for (const Record& record : sample.get_second_half()) {
      bool has_other_delimiter = false;
      for (const std::string& cell : record.cells) {
        if (parse_plain_number(cell, '.') || parse_plain_number(cell, ',')) {
          numeric_digit_count += std::ranges::count_if(cell, is_digit);
        } else if (!cell.empty()) {
          has_text = true;
          has_other_delimiter = has_other_delimiter || cell.find_first_of(",;|") != std::string::npos;
        }
      }
      unsplit_record_count += has_other_delimiter && !Lines(record.start).pop_line().contains(sample.quote) ? 1 : 0;
    }
    has_unsplit_delimiters = 2 * unsplit_record_count > std::ssize(sample.get_second_half());
  }

  auto get_sort_key() const { return std::pair(uniform_record_count, numeric_digit_count); }
};

[[noreturn]] void throw_ambiguous_delimiter(const Sample& first, const Sample& second) {
  fail("line {}, column 1: the cells could be separated by {} or by {}. Set the option 'delimiter'",
       first.records[0].start.first_line_number, quote_text({&first.delimiter, 1}), quote_text({&second.delimiter, 1}));
}

// Spaces also occur inside cells and next to other delimiters, so they must score higher than `best`.
bool should_prefer_spaces(const DelimiterScore& spaces, const DelimiterScore& best) {
  if (spaces.get_sort_key() <= best.get_sort_key()) return false;
  if (spaces.uniform_record_count == best.uniform_record_count) {
    if (spaces.has_unsplit_delimiters && best.numeric_digit_count > 0) return false;
    if (spaces.has_unsplit_delimiters || (spaces.has_text && best.numeric_digit_count > 0))
      throw_ambiguous_delimiter(best.sample, spaces.sample);
    return true;
  }
  const bool differs_only_in_title = spaces.sample.width == best.sample.width &&
                                     spaces.numeric_digit_count <= best.numeric_digit_count &&
                                     2 * best.uniform_record_count > spaces.uniform_record_count;
  return !spaces.has_unsplit_delimiters && !differs_only_in_title;
}

// Commas inside cells, as in lists of numbers, are far more common than the other delimiters there.
bool is_near_tie(const DelimiterScore& best, const DelimiterScore& runner_up) {
  return best.get_sort_key() == runner_up.get_sort_key() ||
         (best.uniform_record_count == runner_up.uniform_record_count && best.sample.delimiter == ',' &&
          runner_up.numeric_digit_count > 0);
}

// Whether the sample is one column name above lines such as 1,5.
bool is_one_column_of_numbers(const Sample& by_commas, const TableOptions& options) {
  const MissingMarkers missing(options.missing);
  return std::ranges::count(by_commas.records, 2, &Record::width) > 0 && by_commas.records[0].width() == 1 &&
         std::ranges::all_of(std::span(by_commas.records).subspan(1), [&](const Record& record) {
           const std::string_view line = trim_whitespace(Lines(record.start).pop_line());
           return missing.contains(line) || parse_number(line, ',');
         });
}

// Whether lines split at spaces show no evidence of columns: no quote, and at most one integer with no name above it.
bool could_be_phrases(const Sample& by_spaces) {
  const auto is_number = [](const std::string& cell) { return parse_any_number(cell).has_value(); };
  const auto has_number = [&](const Record& record) { return std::ranges::any_of(record.cells, is_number); };
  const auto is_phrase = [&](const Record& record) {
    const Index number_count = std::ranges::count_if(record.cells, is_number);
    return number_count < std::min<Index>(2, record.width()) &&
           number_count == std::ranges::count_if(record.cells, is_integer_literal) &&
           !Lines(record.start).pop_line().contains(by_spaces.quote);
  };
  return std::ranges::all_of(by_spaces.get_second_half(), is_phrase) &&
         (has_number(by_spaces.records[0]) || !std::ranges::all_of(by_spaces.get_second_half(), has_number));
}

Sample detect_delimiter(Lines lines, const TableOptions& options) {
  Sample by_commas = split_records(lines, ',', options);
  if (options.header.value_or(false) && options.decimal != '.' && is_one_column_of_numbers(by_commas, options))
    return split_records(lines, ';', options);
  std::string_view sampled_text = lines.text;
  if (!by_commas.error && !by_commas.records.empty())
    sampled_text.remove_suffix(by_commas.records.back().rest.text.size());
  const auto contains_delimiter = [&](char delimiter) { return sampled_text.contains(delimiter); };
  if (std::ranges::none_of(std::string_view(";\t| "), contains_delimiter)) return by_commas;

  std::vector<DelimiterScore> scores;
  if (by_commas.width > 1) scores.emplace_back(std::move(by_commas));
  for (const char delimiter : {';', '\t', '|'}) {
    if (!contains_delimiter(delimiter)) continue;
    if (Sample sample = split_records(lines, delimiter, options); sample.width > 1)
      scores.emplace_back(std::move(sample));
  }
  std::ranges::stable_sort(scores, std::greater{}, &DelimiterScore::get_sort_key);
  if (contains_delimiter(' ') || contains_delimiter('\t')) {
    DelimiterScore spaces(split_records(lines, ' ', options));
    if (spaces.sample.width > 1 && scores.empty() && !sampled_text.contains("  ") && could_be_phrases(spaces.sample)) {
      fail(
          "line {}, column 1: the lines could be one column of text, or cells separated by spaces. Set the option "
          "'delimiter' to a comma for one column, or to a space",
          spaces.sample.records[0].start.first_line_number);
    }
    if (spaces.sample.width > 1 && (scores.empty() || should_prefer_spaces(spaces, scores[0])))
      return std::move(spaces.sample);
  }
  if (scores.empty()) return split_records(lines, ',', options);
  if (scores.size() > 1 && is_near_tie(scores[0], scores[1]))
    throw_ambiguous_delimiter(scores[0].sample, scores[1].sample);
  return std::move(scores[0].sample);
}

}  // namespace

Sample read_sample(Lines lines, const TableOptions& options) {
  Sample sample =
      options.delimiter ? split_records(lines, *options.delimiter, options) : detect_delimiter(lines, options);
  if (sample.error) std::rethrow_exception(sample.error);
  require(!sample.records.empty(), "the file is empty: it has no rows");
  return sample;
}

}  // namespace luge::io

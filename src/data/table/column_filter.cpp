#include "data/table/column_filter.hpp"

#include <algorithm>
#include <set>

#include "data/table/rows.hpp"

namespace luge::data {
namespace {

constexpr const char* identifier_reason = "it looks like an identifier";

// "id", "user_id" or "PassengerId", but not "acid" or "COVID".
bool is_named_as_identifier(std::string_view name) {
  const std::string normalized_name = normalize_name(name);
  if (normalized_name == "id" || normalized_name == "index" || normalized_name == "rownumber" ||
      normalized_name == "unnamed:0")
    return true;
  if (!normalized_name.ends_with("id") || name.size() < 3) return false;
  const char preceding_char = name[name.size() - 3];
  const bool starts_camel_case_word = preceding_char >= 'a' && preceding_char <= 'z' && name[name.size() - 2] == 'I';
  return starts_camel_case_word || std::string_view(" _.-").contains(preceding_char);
}

bool is_date_or_time(std::string_view text) {
  // Each run of digits becomes 9, or Y if it could be a year, and a month's name becomes M.
  constexpr std::array<std::string_view, 12> months{"january",   "february", "march",    "april",
                                                    "may",       "june",     "july",     "august",
                                                    "september", "october",  "november", "december"};
  std::string pattern;
  for (const auto* cursor = text.begin(); cursor != text.end();) {
    const auto* first = cursor++;
    if (io::is_digit(*first)) {
      cursor = std::find_if_not(cursor, text.end(), io::is_digit);
      pattern += cursor - first == 4 && (*first == '1' || *first == '2') ? 'Y' : cursor - first <= 2 ? '9' : '0';
    } else if (io::is_letter(*first)) {
      cursor = std::find_if_not(cursor, text.end(), io::is_letter);
      const std::string word = normalize_name({first, cursor});
      const auto is_month_prefix = [&](std::string_view month) { return word.size() >= 3 && month.starts_with(word); };
      pattern += std::ranges::any_of(months, is_month_prefix) ? 'M' : 'a';
    } else if (*first != ',') {
      pattern += std::string_view("/. ").contains(*first) ? '-' : *first;
    }
  }
  if (pattern.starts_with("a-")) pattern.erase(0, 2);  // a day of the week
  constexpr std::array date_prefixes{"Y-9", "9-9-Y", "9-9-9", "9-Y", "9-M", "M-9", "M-Y", "Y-M", "9:9"};
  return std::ranges::any_of(date_prefixes, [&](const char* prefix) { return pattern.starts_with(prefix); });
}

std::string get_numeric_exclusion_reason(const io::Table& table, Index column_index, std::span<const Index> rows) {
  const io::Column& column = table.columns[column_index];
  const auto is_row_counter = [&](Index start) {
    return std::ranges::all_of(rows, [&](Index row) { return column.values[row] == static_cast<double>(start + row); });
  };
  // If the target is the only other column, a row counter is the intended input.
  if (column_index == 0 && table.columns.size() > 2 && rows.size() >= 10 && (is_row_counter(0) || is_row_counter(1)))
    return "it contains only row numbers";
  if (!is_named_as_identifier(column.name)) return {};
  std::vector<double> values;
  for (const Index row : rows) {
    if (column.values[row] != std::floor(column.values[row])) return {};
    values.push_back(column.values[row]);
  }
  std::ranges::sort(values);
  return 2 * (std::ranges::unique(values).begin() - values.begin()) > std::ssize(rows) ? identifier_reason : "";
}

std::string get_text_exclusion_reason(const io::Column& column, std::span<const Index> rows) {
  std::vector<Index> counts(column.texts.size());
  for (const Index row : rows) {
    if (!std::isnan(column.values[row])) ++counts.at(static_cast<Index>(column.values[row]));
  }
  Index cell_count = 0;
  Index distinct_count = 0;
  Index singleton_count = 0;
  Index date_count = 0;
  Index space_count = 0;
  for (std::size_t code = 0; code < counts.size(); ++code) {
    if (counts[code] == 0) continue;
    cell_count += counts[code];
    ++distinct_count;
    singleton_count += counts[code] == 1 ? 1 : 0;
    date_count += is_date_or_time(column.texts[code]) ? 1 : 0;
    space_count += std::ranges::count(column.texts[code], ' ');
  }
  if (5 * date_count > 4 * distinct_count) return "it contains dates or times";
  // Long category names recur across rows. Free text is often unique, and missing in most rows.
  if (space_count >= 3 * distinct_count && (3 * singleton_count >= distinct_count || 2 * cell_count < std::ssize(rows)))
    return "it contains free text";
  if ((singleton_count == cell_count && cell_count > 2) || (distinct_count > 10 && 2 * distinct_count > cell_count))
    return fmt::format("it looks like names or identifiers, with {} distinct values in {} cells", distinct_count,
                       cell_count);
  if (distinct_count > 20 && is_named_as_identifier(column.name)) return identifier_reason;
  if (distinct_count > max_categories)
    return fmt::format("it has {} categories, more than the limit of {}", distinct_count, max_categories);
  return {};
}

}  // namespace

void check_target(const io::Table& table, Index column, std::span<const Index> rows, Task task) {
  const io::Column& target = table.columns[column];
  const std::string subject = fmt::format("{}: the target {}", table.path.string(), quote_text(target.name));
  require(!rows.empty(), "{} has no values", subject);
  if (task == Task::regression)
    return require(!target.is_text(), "{} contains text, so the task cannot be regression", subject);
  std::set<double> labels;
  for (const Index row : rows) labels.insert(get_finite_value(table, row, column));
  require(labels.size() > 1, "{} has only one label, {}", subject,
          quote_text(get_category_name(target, *labels.begin())));
  require(labels.size() <= 20 || 2 * labels.size() <= rows.size(),
          "{} has {} distinct values in {} rows, which are too many to be classes", subject, labels.size(),
          rows.size());
}

std::string get_exclusion_reason(const io::Table& table, Index column, std::span<const Index> rows) {
  return table.columns[column].is_text() ? get_text_exclusion_reason(table.columns[column], rows)
                                         : get_numeric_exclusion_reason(table, column, rows);
}

}  // namespace luge::data

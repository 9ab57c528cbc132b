// Fitting of a TableEncoder on the training rows.
#include <algorithm>
#include <limits>
#include <map>

#include <luge/core/threads.hpp>
#include <luge/data/table_encoder.hpp>

#include "data/table/categories.hpp"
#include "data/table/column_filter.hpp"
#include "data/table/rows.hpp"

namespace luge::data {
namespace {

using Field = TableEncoder::Field;

void fit_moments(Field& field, const io::Table& table, Index column, std::span<const Index> rows) {
  // Offsets from the first value make a constant column's deviation exactly 0.
  std::optional<double> origin;
  double sum = 0;
  double count = 0;
  double min_value = INFINITY;
  double max_value = -INFINITY;
  bool has_only_integers = true;
  for (const Index row : rows) {
    const double value = get_finite_value(table, row, column);
    if (std::isnan(value)) continue;
    if (!origin) origin = value;
    sum += value - *origin;
    ++count;
    min_value = std::min(min_value, value);
    max_value = std::max(max_value, value);
    has_only_integers = has_only_integers && value == std::floor(value) && !io::may_be_rounded(value);
  }
  field.mean = *origin + sum / count;
  // Standardizing would amplify rounding errors to unit variance. Integers are exact, so their differences are real.
  const double range = max_value - min_value;
  if (range == 0 || (!has_only_integers && range <= 64 * std::numeric_limits<double>::epsilon() * std::abs(*origin)))
    return;
  const double unit = std::ldexp(1.0, std::ilogb(range));  // keeps the squares from overflowing or underflowing
  double sum_of_squares = 0;
  for (const Index row : rows) {
    const double offset = (table.columns[column].values[row] - field.mean) / unit;
    if (!std::isnan(offset)) sum_of_squares += offset * offset;
  }
  field.deviation = unit * std::sqrt(sum_of_squares / count);
  require(std::isfinite(field.mean) && std::isfinite(field.deviation),
          "{}: the numbers in the column {} are too large to standardize", table.path.string(), quote_text(field.name));
}

std::string fit_target(Field& field, const io::Table& table, Index column_index, std::span<const Index> rows, Task task,
                       std::optional<bool> merge_case) {
  field.role = Field::Role::target;
  if (task == Task::regression) {
    fit_moments(field, table, column_index, rows);
    return fmt::format("the task is regression on {}", quote_text(field.name));
  }
  const std::string note_suffix = fit_categories(field, table, column_index, rows, merge_case);
  require(field.categories.size() > 1, "{}: the target {} has only one label{}", table.path.string(),
          quote_text(field.name), note_suffix);
  return fmt::format("the task is classification of {} into {} classes{}", quote_text(field.name),
                     field.categories.size(), note_suffix);
}

// Returns a note, which may be empty.
std::string fit_input(Field& field, const io::Table& table, Index column_index, std::span<const Index> rows, bool keep,
                      std::optional<bool> merge_case) {
  const io::Column& column = table.columns[column_index];
  const bool is_empty = std::ranges::all_of(rows, [&](Index row) { return std::isnan(column.values[row]); });
  const std::string reason = is_empty ? "it has no values"
                             : keep   ? ""
                                      : get_exclusion_reason(table, column_index, rows);
  if (!reason.empty()) {
    field.role = Field::Role::left_out;
    return fmt::format("excluded {}: {}", quote_text(field.name), reason);
  }
  if (!field.is_text) {
    fit_moments(field, table, column_index, rows);
    return {};
  }
  const std::string note_suffix = fit_categories(field, table, column_index, rows, merge_case);
  return fmt::format("{} is one-hot over {}{}", quote_text(field.name),
                     format_count(std::ssize(field.categories), "value"), note_suffix);
}

}  // namespace

Task guess_task(const io::Column& target) {
  if (target.is_text()) return Task::classification;
  std::map<double, Index> counts;
  Index cell_count = 0;
  for (const double value : target.values) {
    if (std::isnan(value)) continue;
    if (value != std::floor(value) || std::ssize(counts) > max_categories) return Task::regression;
    ++counts[value];
    ++cell_count;
  }
  const Index distinct_count = std::ssize(counts);
  if (distinct_count < 2 || 2 * distinct_count > cell_count) return Task::regression;
  if (distinct_count <= 20) return Task::classification;
  // A large set of classes is numbered consecutively and roughly balanced. Counts and ages are not.
  const double min_value = counts.begin()->first;
  const bool is_consecutive = (min_value == 0 || min_value == 1) &&
                              counts.rbegin()->first - min_value + 1 == static_cast<double>(distinct_count);
  const auto [least_frequent, most_frequent] =
      std::ranges::minmax_element(counts, {}, [](const auto& entry) { return entry.second; });
  return is_consecutive && most_frequent->second <= 2 * least_frequent->second ? Task::classification
                                                                               : Task::regression;
}

TableEncoder::TableEncoder(const io::Table& table, std::span<const Index> rows, const EncoderOptions& options)
    : has_header_(table.has_header), missing_markers_(table.missing) {
  check_rows(table, rows);
  const Index target = table.find(options.target);
  const std::vector<Index> labeled_rows = filter_non_missing_rows(table, rows, target);
  const Index column_count = std::ssize(table.columns);
  for (const io::Column& column : table.columns) fields_.push_back({.name = column.name, .is_text = column.is_text()});
  for (const std::string& name : options.ignore) fields_[table.find(name)].role = Field::Role::left_out;
  require(fields_[target].role != Field::Role::left_out, "{}: the target {} is also in the option 'ignore'",
          table.path.string(), quote_text(fields_[target].name));
  std::vector<bool> keep(column_count);
  for (const std::string& name : options.keep) keep[table.find(name)] = true;

  const Task task = options.task ? *options.task : guess_task(table.columns[target]);
  check_target(table, target, labeled_rows, task);
  notes_.resize(1 + column_count);
  notes_[0] = fit_target(fields_[target], table, target, labeled_rows, task, options.merge_case);
  parallel_for(column_count, grain_for(std::ssize(labeled_rows)), [&](Index begin, Index end) {
    for (Index column_index = begin; column_index < end; ++column_index) {
      if (fields_[column_index].role == Field::Role::input)
        notes_[1 + column_index] =
            fit_input(fields_[column_index], table, column_index, labeled_rows, keep[column_index], options.merge_case);
    }
  });
  std::erase(notes_, "");
  require(features() > 0, "{}: no input column remains{}{}", table.path.string(), notes_.size() > 1 ? ": " : "",
          notes_.size() > 1 ? notes_[1] + ". Set the option 'keep' to use it" : "");
}

}  // namespace luge::data

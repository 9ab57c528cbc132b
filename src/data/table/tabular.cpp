#include <algorithm>
#include <bit>
#include <map>

#include <luge/data/subset.hpp>
#include <luge/data/tabular.hpp>

#include "data/table/column_filter.hpp"
#include "data/table/rows.hpp"
#include "io/input.hpp"

namespace luge::data {
namespace {

TrainAndTest<std::vector<Index>> split_table_rows(const io::Table& table, const std::vector<Index>& rows, Task task,
                                                  const TabularOptions& options) {
  const io::Column& target = table[options.target];
  std::vector<Index> strata;
  if (task == Task::classification) {
    for (const Index row : rows) strata.push_back(std::bit_cast<Index>(target.values[row] + 0.0));
  }
  auto parts = split_rows(std::ssize(rows), {.test = options.test_share,
                                             .seed = options.seed,
                                             .stratify = strata.empty() ? Tensor{} : tensor({rows.size()}, strata)});
  for (Index& row : parts.train) row = rows[row];
  for (Index& row : parts.test) row = rows[row];
  return parts;
}

// Labels are strings: 007 is not 7, and 3.10 is not 3.1. Only 1.0 and 1 are merged, since programs write either. The
// column stays numeric, and so keeps numeric order, if that changes none of its labels.
void restore_label_spelling(io::Column& labels, const io::Column& raw_labels) {
  require(raw_labels.values.size() == labels.values.size(), "the table changed while it was being read");
  io::Column result{labels.name, labels.values};
  std::map<std::string_view, Index> codes;
  bool has_changed_label = false;
  for (std::size_t row = 0; row < labels.values.size(); ++row) {
    if (std::isnan(labels.values[row])) continue;
    const std::string_view text = raw_labels.texts.at(static_cast<Index>(raw_labels.values[row]));
    const bool has_zero_fraction = text.ends_with(".0") || text.ends_with(",0");
    const auto [entry, is_new] = codes.emplace(text.substr(0, text.size() - (has_zero_fraction ? 2 : 0)), codes.size());
    if (is_new) {
      result.texts.emplace_back(text);
      has_changed_label = has_changed_label || text != get_category_name(labels, labels.values[row]);
    }
    result.values[row] = static_cast<double>(entry->second);
  }
  if (has_changed_label) labels = std::move(result);
}

}  // namespace

Tabular tabular(const Path& path, const TabularOptions& options) {
  const auto read_with_target_type = [&](io::ColumnType target_type) {
    return io::read_table(path, options.format, [&](const io::Table& names) {
      std::vector<io::ColumnType> types(names.columns.size());
      for (const std::string& name : options.ignore) types[names.find(name)] = io::ColumnType::text;
      types[names.find(options.target)] = target_type;
      return types;
    });
  };
  io::Table table = read_with_target_type(io::ColumnType::detect);
  const Index target = table.find(options.target);
  const Task task = options.task ? *options.task : guess_task(table.columns[target]);
  if (task == Task::classification && !table.columns[target].is_text())
    restore_label_spelling(table.columns[target], read_with_target_type(io::ColumnType::text).columns.at(target));
  const std::vector<Index> rows = filter_non_missing_rows(table, list_all_rows(table), target);
  check_target(table, target, rows, task);
  const bool has_test_file = !options.test_file.empty();
  const auto parts = has_test_file
                         ? TrainAndTest<std::vector<Index>>{rows, {}}
                         : io::add_path_context(path, [&] { return split_table_rows(table, rows, task, options); });

  const TableEncoder encoder(table, parts.train,
                             {options.target, task, options.ignore, options.keep, options.merge_case});
  Tabular result{
      encoder, encoder.samples(table, parts.train),
      has_test_file ? encoder.samples(options.test_file, options.format) : encoder.samples(table, parts.test),
      table.notes};
  if (!table.has_header) result.notes.emplace_back("there is no header, so columns are named by index");
  if (std::ssize(rows) < table.rows()) result.notes.push_back(format_no_target_note(table.rows() - rows.size()));
  std::ranges::copy(encoder.notes(), std::back_inserter(result.notes));
  for (const std::string& note : result.train.notes()) result.notes.push_back("training set: " + note);
  for (const std::string& note : result.test.notes()) result.notes.push_back("test set: " + note);
  return result;
}

}  // namespace luge::data

// Encoding of tables as tensors, and decoding of a model's outputs.
#include <algorithm>
#include <map>

#include <luge/core/threads.hpp>
#include <luge/data/table_encoder.hpp>
#include <luge/ops/arithmetic.hpp>
#include <luge/ops/creation.hpp>
#include <luge/ops/index.hpp>
#include <luge/ops/reduce.hpp>
#include <luge/ops/shape.hpp>

#include "data/table/categories.hpp"
#include "data/table/rows.hpp"
#include "io/table/read.hpp"

namespace luge::data {
namespace {

using Field = TableEncoder::Field;
using Role = Field::Role;

bool is_field_used(const Field& field, bool with_target) {
  return field.role == Role::input || (with_target && field.role == Role::target);
}

void require_type(const Field& field, const io::Table& table, Index column_index) {
  const io::Column& column = table.columns[column_index];
  require(column.is_text() == field.is_text || std::ranges::all_of(column.values, [](double x) { return x != x; }),
          "{}: the column {} contained {} in training, but not here. Pass the file's path to the encoder instead of a "
          "Table",
          table.path.string(), quote_text(field.name), field.is_text ? "text" : "numbers");
}

float standardize_cell(const Field& field, const io::Table& table, Index row, Index column) {
  const double value = get_finite_value(table, row, column);
  if (std::isnan(value)) return 0;
  // A constant input carries no information, but a constant target must still show prediction errors.
  if (field.deviation == 0 && field.role == Role::input) return 0;
  const auto result = static_cast<float>((value - field.mean) / field.scale());
  if (!std::isfinite(result)) fail("{}: {} is too far from the values in training", table.place(row, column), value);
  return result;
}

Tensor encode_target(const Field& field, const io::Table& table, Index column, std::span<const Index> rows,
                     std::vector<std::string>& notes) {
  if (field.categories.empty()) {
    Tensor targets = Tensor::empty({rows.size(), 1});
    std::ranges::transform(rows, targets.mutable_data<float>(),
                           [&](Index row) { return standardize_cell(field, table, row, column); });
    return targets;
  }
  const auto [labels, note] = match_categories(field, table, column, rows);
  notes.push_back(note);
  if (const auto unseen = std::ranges::find(labels, -1); unseen != labels.end()) {
    const Index row = rows[unseen - labels.begin()];
    fail("{}: the label {} is not among the {} training labels", table.place(row, column),
         quote_text(get_category_name(table.columns[column], table.columns[column].values[row])),
         field.categories.size());
  }
  return tensor({labels.size()}, labels);
}

// Returns a note, which may be empty.
std::string encode_input(const Field& field, const io::Table& table, Index column_index, std::span<const Index> rows,
                         float* cells) {
  const io::Column& column = table.columns[column_index];
  Index missing_count = 0;
  if (!field.is_text) {
    for (Index index = 0; index < std::ssize(rows); ++index) {
      cells[index] = standardize_cell(field, table, rows[index], column_index);
      missing_count += std::isnan(column.values[rows[index]]) ? 1 : 0;
    }
    return missing_count == 0 ? ""
                              : fmt::format("{}: imputed the mean for {}", quote_text(field.name),
                                            format_count(missing_count, "missing cell"));
  }
  const auto [indices, note] = match_categories(field, table, column_index, rows);
  std::ranges::transform(indices, cells, [](Index category) { return static_cast<float>(category); });
  return note;
}

}  // namespace

Batch EncodedTable::batch(std::span<const Index> rows) const {
  const Tensor indices = tensor({rows.size()}, rows);
  Batch samples{index_select(cells_, 0, indices), targets_.defined() ? index_select(targets_, 0, indices) : Tensor{}};
  if (std::ranges::max(category_counts_) == 0) return samples;
  const Index feature_count =
      std::reduce(category_counts_.begin(), category_counts_.end()) + std::ranges::count(category_counts_, 0);
  Tensor inputs = zeros({rows.size(), feature_count});
  const float* cell = samples.input.data<float>();
  float* destination = inputs.mutable_data<float>();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Index category_count : category_counts_) {
      const float value = *cell++;
      if (category_count == 0) *destination++ = value;
      if (category_count > 0 && value >= 0) destination[static_cast<Index>(value)] = 1;
      destination += category_count;
    }
  }
  return {inputs, samples.target};
}

const Field& TableEncoder::target() const { return *std::ranges::find(fields_, Role::target, &Field::role); }

Index TableEncoder::features() const {
  Index count = 0;
  for (const Field& field : fields_) {
    if (field.role == Role::input) count += field.is_text ? std::ssize(field.categories) : 1;
  }
  return count;
}

std::vector<Index> TableEncoder::match_columns(const io::Table& table, bool with_target) const {
  std::vector<Index> columns;
  if (!table.has_header) {
    const Index absent_count = std::ssize(fields_) - std::ssize(table.columns);
    // If a blank last column was dropped, the absent column may be that one instead of the target.
    const bool lacks_target =
        absent_count == 1 && !with_target && (table.blank_columns == 0 || fields_.back().role == Role::target);
    require(absent_count == 0 || lacks_target, "{}: it has no header and {} columns in use, where training had {}",
            table.path.string(), table.columns.size(), fields_.size());
    Index next_column = 0;
    for (const Field& field : fields_) {
      columns.push_back(is_field_used(field, with_target) ? next_column : -1);
      next_column += lacks_target && field.role == Role::target ? 0 : 1;
    }
    return columns;
  }
  // A name with no exact match is matched in normalized form, if that form is unique in both files.
  std::map<std::string_view, Index> by_name;
  std::multimap<std::string, Index> by_normalized_name;
  std::map<std::string, Index> field_counts;
  for (const io::Column& column : table.columns) {
    by_name.emplace(column.name, std::ssize(by_normalized_name));
    by_normalized_name.emplace(normalize_name(column.name), std::ssize(by_normalized_name));
  }
  for (const Field& field : fields_) ++field_counts[normalize_name(field.name)];
  for (const Field& field : fields_) {
    const std::string key = normalize_name(field.name);
    if (!is_field_used(field, with_target)) {
      columns.push_back(-1);
    } else if (by_name.contains(field.name)) {
      columns.push_back(by_name[field.name]);
    } else {
      require(by_normalized_name.count(key) == 1 && field_counts[key] == 1,
              "{}: the header lacks the column {}, which training used. If there is no header, set the option 'header'",
              table.path.string(), quote_text(field.name));
      columns.push_back(by_normalized_name.find(key)->second);
    }
  }
  return columns;
}

EncodedTable TableEncoder::encode_file(const Path& path, io::TableOptions options, bool with_target) const {
  options.header = options.header.value_or(has_header_);
  // The training markers replace the default ones: in training, NA may have been a value (Namibia).
  for (const std::string& default_marker : io::TableOptions{}.missing) std::erase(options.missing, default_marker);
  options.missing.insert(options.missing.end(), missing_markers_.begin(), missing_markers_.end());
  options.text.clear();
  // Single quotes that training read as part of the text are not quote characters here either.
  const auto has_single_quote = [](const std::string& text) { return text.starts_with('\''); };
  for (const Field& field : fields_) {
    if (has_single_quote(field.name) || std::ranges::any_of(field.categories, has_single_quote))
      options.quote = options.quote.value_or('"');
  }
  const auto select_training_types = [&](const io::Table& names) {
    std::vector<io::ColumnType> types(names.columns.size(), io::ColumnType::text);
    const std::vector<Index> columns = match_columns(names, with_target);
    for (std::size_t field = 0; field < fields_.size(); ++field) {
      if (columns[field] >= 0 && !fields_[field].is_text) types[columns[field]] = io::ColumnType::numbers;
    }
    return types;
  };
  const io::Table table =
      io::read_table(path, options, select_training_types, with_target ? io::EmptyRows::skip : io::EmptyRows::keep);
  EncodedTable result = encode(table, list_all_rows(table), with_target);
  result.notes_.insert(result.notes_.begin(), table.notes.begin(), table.notes.end());
  return result;
}

EncodedTable TableEncoder::encode(const io::Table& table, std::span<const Index> rows, bool with_target) const {
  const std::vector<Index> columns = match_columns(table, with_target);
  EncodedTable result;
  std::vector<Index> input_fields;
  for (Index field = 0; field < std::ssize(fields_); ++field) {
    if (columns[field] >= 0) require_type(fields_[field], table, columns[field]);
    if (fields_[field].role != Role::input) continue;
    input_fields.push_back(field);
    result.category_counts_.push_back(std::ssize(fields_[field].categories));
  }
  const Index input_count = std::ssize(input_fields);
  result.notes_.resize(input_count);

  std::vector<Index> labeled_rows;
  if (with_target) {
    const Index column = columns[&target() - fields_.data()];
    labeled_rows = filter_non_missing_rows(table, rows, column);
    require(!labeled_rows.empty(), "{}: the target {} has no values", table.path.string(), quote_text(target().name));
    if (labeled_rows.size() < rows.size())
      result.notes_.push_back(format_no_target_note(rows.size() - labeled_rows.size()));
    rows = labeled_rows;
    result.targets_ = encode_target(target(), table, column, rows, result.notes_);
    result.class_names_ = target().categories;
  }
  // Encode in the table's column-major order, then transpose so that each row is contiguous.
  Tensor cells = Tensor::empty({input_count, rows.size()});
  float* cell_data = cells.mutable_data<float>();
  parallel_for(input_count, grain_for(std::ssize(rows)), [&](Index begin, Index end) {
    for (Index input = begin; input < end; ++input) {
      result.notes_[input] = encode_input(fields_[input_fields[input]], table, columns[input_fields[input]], rows,
                                          cell_data + input * rows.size());
    }
  });
  result.cells_ = contiguous(transpose(cells));
  std::erase(result.notes_, "");
  return result;
}

EncodedTable TableEncoder::samples(const io::Table& table, std::span<const Index> rows) const {
  check_rows(table, rows);
  return encode(table, rows, true);
}

EncodedTable TableEncoder::inputs(const io::Table& table) const {
  check_rows(table, {});
  return encode(table, list_all_rows(table), false);
}

std::vector<std::string> TableEncoder::labels(const Tensor& outputs) const {
  require(task() == Task::classification, "labels: the task is regression; use values()");
  require(outputs.rank() == 2 && outputs.size(1) == this->outputs(), "labels: expected logits [n, {}], got {}",
          this->outputs(), outputs.shape());
  require(sum(outputs != outputs).item() == 0, "labels: the logits contain NaN");
  const std::vector<std::string>& label_names = target().categories;
  std::vector<std::string> names;
  for (const Index label : argmax(outputs, 1).to_vector<Index>()) names.push_back(label_names[label]);
  return names;
}

std::vector<double> TableEncoder::values(const Tensor& outputs) const {
  require(task() == Task::regression, "values: the task is classification; use labels()");
  require(outputs.rank() > 0 && outputs.numel() == outputs.size(0), "values: expected outputs [n, 1], got {}",
          outputs.shape());
  const Field& field = target();
  std::vector<double> result = outputs.to_vector<double>();
  for (double& value : result) value = field.mean + value * field.scale();
  return result;
}

}  // namespace luge::data

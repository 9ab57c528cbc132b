#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include <luge/io/plot.hpp>
#include <luge/train/history.hpp>

#include "train/history_columns.hpp"

namespace luge {

std::vector<std::string> list_columns(std::span<const EpochRecord> records) {
  std::set<std::string_view> scores;
  for (const EpochRecord& record : records) {
    for (const auto& [name, value] : record.scores) scores.insert(name);
  }
  std::vector<std::string> columns(field_names.begin(), field_names.end());
  columns.insert(columns.end(), scores.begin(), scores.end());
  return columns;
}

std::optional<double> find_column_value(const EpochRecord& record, std::string_view column) {
  const std::array fields{static_cast<double>(record.epoch), static_cast<double>(record.step), record.loss, record.lr,
                          record.seconds};
  const auto* field = std::ranges::find(field_names, column);
  if (field != field_names.end()) return fields[field - field_names.begin()];
  const auto score = record.scores.find(column);
  return score == record.scores.end() ? std::nullopt : std::optional(score->second);
}

void check_score_name(std::string_view name) {
  const std::string escaped = io::escape_markup(name);
  require(!name.empty() && !escaped.contains("\uFFFD"), "a score's name must be printable UTF-8, got \"{}\"", escaped);
}

double EpochRecord::at(std::string_view name) const {
  if (const std::optional<double> value = find_column_value(*this, name)) return *value;
  fail("epoch {} has no \"{}\", only {}{}", epoch, name, fmt::format("{}", fmt::join(list_columns({this, 1}), ", ")),
       name.starts_with("val_") ? ". Such scores come from callbacks::Validation" : "");
}

}  // namespace luge

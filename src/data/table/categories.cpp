#include "data/table/categories.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <unordered_map>

#include "core/text.hpp"
#include "data/table/rows.hpp"

namespace luge::data {
namespace {

using Field = TableEncoder::Field;

std::string normalize_text(const std::string& text, decltype(&utf8proc_NFC) normalize) {
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> composed(
      normalize(reinterpret_cast<const utf8proc_uint8_t*>(text.c_str())), &std::free);
  return composed ? reinterpret_cast<const char*>(composed.get()) : text;
}

// Returns the key common to all spellings of a category. Programs write 1 or 1.0, and UCI's test files end each line
// with a period. Compatibility forms, such as full-width letters, can be significant as case can, so `ignores_case`
// covers them too.
std::string make_key(const std::string& name, bool ignores_case) {
  std::string key = ignores_case ? fold_text(normalize_text(name, utf8proc_NFKC)) : normalize_text(name, utf8proc_NFC);
  if (key.size() > 1 && key.ends_with('.') && !key.ends_with("..")) key.pop_back();
  if (key.ends_with(".0") && io::is_integer_literal({key.data(), key.size() - 2})) key.resize(key.size() - 2);
  return key;
}

// The pairs of `names` that differ in letter case, and otherwise have the same key.
std::vector<std::pair<std::string, std::string>> find_case_variants(std::span<const std::string> names) {
  std::vector<std::pair<std::string, std::string>> variants;
  std::unordered_map<std::string, const std::string*> first_names;
  for (const std::string& name : names) {
    const std::string& first = *first_names.emplace(make_key(name, true), &name).first->second;
    if (&first != &name && make_key(first, false) != make_key(name, false)) variants.emplace_back(first, name);
  }
  return variants;
}

// Case carries no meaning in words, but may in short codes (a and A, Co and CO) and in mixed ones (AaBb, mW).
bool should_merge_case(const Field& field, const io::Table& table) {
  const auto is_mixed_case = [](std::string_view name) {
    const auto is_lower_to_upper = [](char a, char b) { return a >= 'a' && a <= 'z' && b >= 'A' && b <= 'Z'; };
    return std::ranges::adjacent_find(name, is_lower_to_upper) != name.end();
  };
  const auto variants = find_case_variants(field.categories);
  bool has_word = false;
  auto ambiguous = variants.end();
  for (auto pair = variants.begin(); pair != variants.end(); ++pair) {
    const auto is_letter_start = [](char c) { return io::is_letter(c) || (c & 0xC0) == 0xC0; };
    has_word = has_word || std::ranges::count_if(make_key(pair->first, true), is_letter_start) > 2;
    if (is_mixed_case(pair->first) || is_mixed_case(pair->second)) ambiguous = pair;
  }
  if (!has_word) ambiguous = variants.begin();
  if (ambiguous == variants.end()) return true;
  fail(
      "{}: the column {} has the values {} and {}, which differ only in letter case or width. Set the option "
      "'merge_case' to true to merge them, or to false if case is significant",
      table.path.string(), quote_text(field.name), quote_text(ambiguous->first), quote_text(ambiguous->second));
}

// Empty, unless two categories differ only in case, spaces or underscores.
std::string describe_similar_categories(const Field& field) {
  std::map<std::string, std::string_view> by_normalized_name;
  for (const std::string& category : field.categories) {
    const auto [similar, is_new] = by_normalized_name.emplace(normalize_name(category), category);
    if (!is_new)
      return fmt::format("; {} and {} are distinct categories", quote_text(similar->second), quote_text(category));
  }
  return {};
}

class CategoryIndex {
 public:
  explicit CategoryIndex(const Field& field)
      : field_(field), ignores_case_(find_case_variants(field.categories).empty()) {
    for (Index index = 0; index < std::ssize(field.categories); ++index) {
      by_name_.emplace(field.categories[index], index);
      const auto [entry, is_new] = by_key_.emplace(make_key(field.categories[index], ignores_case_), index);
      if (!is_new) entry->second = -1;
    }
  }

  // The exact match, or else the only inexact one, or else -1.
  Index find_index(const std::string& name) const {
    if (const auto entry = by_name_.find(name); entry != by_name_.end()) return entry->second;
    if (const auto entry = by_key_.find(make_key(name, ignores_case_)); entry != by_key_.end()) return entry->second;
    return field_.role == Field::Role::target ? find_by_number(name) : -1;
  }

 private:
  // Another file may write the label 1 as +1 or 1.00.
  Index find_by_number(std::string_view name) const {
    const auto parse_exact_number = [](std::string_view text) {
      const std::optional<io::ParsedNumber> number = io::parse_any_number(text);
      return number && !io::may_be_rounded(number->value) ? number->value : NAN;
    };
    const auto is_equal = [&](const std::string& label) {
      return parse_exact_number(label) == parse_exact_number(name);
    };
    const std::vector<std::string>& labels = field_.categories;
    return std::ranges::count_if(labels, is_equal) == 1 ? std::ranges::find_if(labels, is_equal) - labels.begin() : -1;
  }

  const Field& field_;
  bool ignores_case_;  // false if training has case variants as distinct categories
  std::unordered_map<std::string_view, Index> by_name_;
  std::unordered_map<std::string, Index> by_key_;
};

// A few unseen categories are normal. Many, with no known one, mean that the column uses a different coding.
void require_known_category(const Field& field, const CategoryIndex& index, const io::Table& table,
                            const io::Column& column) {
  const auto is_known = [&](const std::string& text) { return index.find_index(text) >= 0; };
  if (column.texts.size() < 2 || 2 * column.texts.size() < field.categories.size() ||
      std::ranges::any_of(column.texts, is_known))
    return;
  fail(
      "{}: no category in the column {} occurred in training: it has {} and {}, but training had categories such as "
      "{}. Spell them as in training, or train with the column in the option 'ignore'",
      table.path.string(), quote_text(field.name), quote_text(column.texts[0]), quote_text(column.texts[1]),
      quote_text(field.categories.back()));
}

}  // namespace

std::string fit_categories(Field& field, const io::Table& table, Index column_index, std::span<const Index> rows,
                           std::optional<bool> merge_case) {
  const io::Column& column = table.columns[column_index];
  std::map<double, Index> value_counts;
  bool has_missing = false;
  for (const Index row : rows) {
    has_missing = has_missing || std::isnan(column.values[row]);
    if (!std::isnan(column.values[row])) ++value_counts[column.values[row]];
  }
  if (has_missing) field.categories.emplace_back();
  std::unordered_map<std::string, Index> counts;
  for (const auto& [value, count] : value_counts)
    counts[field.categories.emplace_back(get_category_name(column, value))] = count;
  if (!column.is_text()) return {};
  std::ranges::sort(field.categories);

  const bool ignores_case = merge_case ? *merge_case : should_merge_case(field, table);
  std::unordered_map<std::string, std::string> spellings;
  std::string note_suffix;
  for (const std::string& name : field.categories) {
    const auto [entry, is_new] = spellings.emplace(make_key(name, ignores_case), name);
    if (is_new) continue;
    if (note_suffix.empty())
      note_suffix =
          fmt::format("; spellings such as {} and {} are merged", quote_text(entry->second), quote_text(name));
    if (counts[name] > counts[entry->second]) entry->second = name;
  }
  std::erase_if(field.categories,
                [&](const std::string& name) { return spellings[make_key(name, ignores_case)] != name; });
  return note_suffix + describe_similar_categories(field);
}

CategoryMatches match_categories(const Field& field, const io::Table& table, Index column_index,
                                 std::span<const Index> rows) {
  const io::Column& column = table.columns[column_index];
  const CategoryIndex index(field);
  if (field.role == Field::Role::input) require_known_category(field, index, table, column);
  CategoryMatches matches;
  matches.indices.reserve(rows.size());
  std::unordered_map<double, Index> by_value;
  std::optional<std::string> unseen_name;
  for (const Index row : rows) {
    const double value = column.values[row];
    const auto [entry, is_new] = by_value.try_emplace(std::isnan(value) ? INFINITY : value);  // NaN is not a valid key
    if (is_new) {
      const std::string name = get_category_name(column, value);
      entry->second = index.find_index(name);
      if (entry->second < 0) {
        unseen_name = unseen_name.value_or(name);
      } else if (const std::string& category = field.categories[entry->second];
                 category != name && matches.note.empty()) {
        matches.note =
            fmt::format("{}: {} is read as {}", quote_text(field.name), quote_text(name), quote_text(category));
      }
    }
    matches.indices.push_back(entry->second);
  }
  if (unseen_name) {
    matches.note +=
        fmt::format("{} {} with a category unseen in training, such as {}",
                    matches.note.empty() ? quote_text(field.name) + ":" : ";",
                    format_count(std::ranges::count(matches.indices, -1), "cell"), quote_text(*unseen_name));
  }
  return matches;
}

}  // namespace luge::data

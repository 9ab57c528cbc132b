#include "io/table/other_formats.hpp"

#include <algorithm>
#include <ranges>

#include "io/table/cell.hpp"

namespace luge::io {
namespace {

bool is_json(std::string_view text) {
  const std::string_view prefix = text.substr(0, text.find_first_not_of("[{ \t\n"));
  const bool opens_object = prefix.contains('{') && text.substr(prefix.size()).starts_with('"');
  return opens_object || std::ranges::count(prefix, '[') > 1;
}

// Each line is a label and then index:value pairs, not all of which could be times such as 12:30.
bool is_libsvm(std::span<const std::string_view> lines) {
  bool has_pair_unlike_time = false;
  for (const std::string_view full_line : lines) {
    std::string line(trim_whitespace(full_line.substr(0, full_line.find('#'))));
    std::ranges::replace(line, '\t', ' ');
    for (const auto field : std::views::split(line, ' ') | std::views::drop(1)) {
      const std::string_view pair(field);
      if (pair.empty() || pair.starts_with("qid:")) continue;
      const std::string_view index = pair.substr(0, pair.find(':'));
      const std::string_view value = pair.substr(std::min(index.size() + 1, pair.size()));
      if (!is_integer_literal(index) || !parse_number(value, '.')) return false;
      has_pair_unlike_time = has_pair_unlike_time || index.size() > 2 || value.substr(0, value.find('.')).size() != 2;
    }
    if (!line.empty() && line.substr(0, line.find(' ')).find_first_not_of("0123456789+-.,eE") != std::string::npos)
      return false;
  }
  return has_pair_unlike_time;
}

bool is_markdown_rule(std::string_view line) {
  return line.contains("--") && line.contains('|') && line.find_first_not_of("|-: ") == std::string_view::npos;
}

std::string_view identify_format(Lines lines, const TableOptions& options) {
  if (lines.text.starts_with("%%MatrixMarket")) return "Matrix Market";
  // A single column of text may contain anything.
  if (!options.delimiter && is_json(lines.text)) return "JSON";
  std::vector<std::string_view> first_lines;
  while (!lines.text.empty() && first_lines.size() < 20) {
    const std::string_view line = trim_whitespace(lines.pop_line());
    if (!line.empty() && !line.starts_with('%')) first_lines.push_back(line);
  }
  if (first_lines.empty()) return {};
  if (normalize_name(first_lines[0].substr(0, 9)) == "@relation") return "Weka's ARFF";
  if (first_lines.size() > 1 && is_markdown_rule(first_lines[1])) return "Markdown";
  return options.text.empty() && is_libsvm(first_lines) ? "LIBSVM (SVMlight)" : "";
}

}  // namespace

void reject_other_formats(Lines lines, const TableOptions& options) {
  const std::string_view format = identify_format(lines, options);
  require(format.empty(), "the file is in {} format, which is not supported. Convert it to CSV", format);
}

}  // namespace luge::io

// Evidence that a line is the header, where its cells have the same types as the rows below.
#pragma once

#include <map>

#include "io/table/sample.hpp"

namespace luge::io {

/// How much `cell` differs from a text column whose values have `counts`: 2 for another format, such as a capital
/// above lower case; 1 if the values all recur, or some do and all have one other length; else 0.
Index score_as_name(std::string_view cell, const std::map<std::string_view, Index>& counts);

/// Whether the numbers in `columns` of the first record differ from those of the others as a header's would.
/// `has_recurring_text` is true if its text cells recur in later rows.
bool has_numeric_names(std::span<const Record> records, std::span<const Index> columns, bool has_recurring_text);

}  // namespace luge::io

// The categories of a column, or the labels of a target: one index for each, shared by its spellings.
#pragma once

#include <luge/data/table_encoder.hpp>

namespace luge::data {

/// Sets `field.categories` from `rows` of a column, with the most frequent spelling of each. Returns a clause to append
/// to the field's note, or an empty string.
std::string fit_categories(TableEncoder::Field& field, const io::Table& table, Index column_index,
                           std::span<const Index> rows, std::optional<bool> merge_case);

struct CategoryMatches {
  std::vector<Index> indices;  ///< For each row, an index into `field.categories`, or -1.
  std::string note;            ///< About inexact matches and unseen categories; may be empty.
};

/// Throws if an input column has many categories and none is in `field.categories`.
CategoryMatches match_categories(const TableEncoder::Field& field, const io::Table& table, Index column_index,
                                 std::span<const Index> rows);

}  // namespace luge::data

#pragma once

#include <luge/data/table_encoder.hpp>

namespace luge::data {

inline constexpr Index max_categories = 1000;

/// Throws if the target `column` is unsuitable for `task`. `rows` are those in which it is not missing.
void check_target(const io::Table& table, Index column, std::span<const Index> rows, Task task);

/// Returns the reason to exclude `column` from the inputs, such as "it contains dates or times"; empty if none.
std::string get_exclusion_reason(const io::Table& table, Index column, std::span<const Index> rows);

}  // namespace luge::data

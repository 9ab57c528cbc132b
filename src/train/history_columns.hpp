// A History as a table, for logs, reports and checkpoints.
#pragma once

#include <array>
#include <optional>
#include <span>

#include <luge/train/history.hpp>

namespace luge {

inline constexpr std::array<std::string_view, 5> field_names{"epoch", "step", "loss", "lr", "seconds"};

/// The fields, then every score that any of the records has.
std::vector<std::string> list_columns(std::span<const EpochRecord> records);

std::optional<double> find_column_value(const EpochRecord& record, std::string_view column);

/// Throws if `name` is empty or not printable UTF-8, which tables and logs require.
void check_score_name(std::string_view name);

}  // namespace luge

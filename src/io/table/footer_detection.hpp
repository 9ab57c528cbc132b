#pragma once

#include <luge/io/table.hpp>

namespace luge::io {

/// Throws if the last row aggregates the others, as in many spreadsheets.
void reject_totals_row(const Table& table);

}  // namespace luge::io

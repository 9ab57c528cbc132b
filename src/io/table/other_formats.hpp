#pragma once

#include <luge/io/table.hpp>

#include "io/table/records.hpp"

namespace luge::io {

/// Throws if `lines` are in a text format that would be misread as delimited cells, such as ARFF, LIBSVM or JSON.
void reject_other_formats(Lines lines, const TableOptions& options);

}  // namespace luge::io

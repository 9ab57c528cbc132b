// Sampling of a file's first records, and detection of its delimiter and quote character.
#pragma once

#include <exception>

#include <luge/io/table.hpp>

#include "io/table/records.hpp"

namespace luge::io {

struct Record {
  std::vector<std::string> cells;
  Lines start, rest;

  Index width() const { return std::ssize(cells); }
};

struct Sample {
  char delimiter;
  char quote;
  std::vector<Record> records{};
  Index width = 0;             ///< The most common number of cells.
  std::exception_ptr error{};  ///< The parse error that ended the sample, if any.

  /// The records that are least likely to be a title or a header.
  std::span<const Record> get_second_half() const { return std::span(records).subspan(records.size() / 2); }
};

/// Returns at least one record. Detects the delimiter and the quote character, unless `options` sets them.
Sample read_sample(Lines lines, const TableOptions& options);

}  // namespace luge::io

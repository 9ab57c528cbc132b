#pragma once

#include <luge/data/table_encoder.hpp>

namespace luge::data {

struct TabularOptions {
  /// As in `EncoderOptions`.
  std::string target;
  std::optional<Task> task{};
  std::vector<std::string> ignore{};
  std::vector<std::string> keep{};

  Path test_file{};
  double test_share = 0.2;  ///< The held-out fraction if there is no test file; stratified for classification.
  std::uint64_t seed = 0;   ///< The seed of that split.
  io::TableOptions format{};
  std::optional<bool> merge_case{};  ///< As in `EncoderOptions`.
};

struct Tabular {
  TableEncoder encoder;
  EncodedTable train;
  EncodedTable test;
  /// Messages for the user about everything that was skipped, excluded or assumed.
  std::vector<std::string> notes;
};

/// Reads a table, splits it, and encodes both parts with an encoder fitted on the training part.
///
///     const auto [encoder, train, test, notes] = data::tabular("penguins.csv", {.target = "species"});
Tabular tabular(const Path& path, const TabularOptions& options);

}  // namespace luge::data

// Fingerprints that detect changes to a run's data and weights.
#pragma once

#include <array>
#include <functional>
#include <limits>

#include <luge/autograd/parameter.hpp>
#include <luge/data/dataset.hpp>

namespace luge {

/// A random projection of sampled rows. Unlike a hash, it tolerates the rounding of another instruction set.
/// It is stored as an array of doubles.
struct DataFingerprint {
  struct Projection {
    double value = 0;
    /// Scales the tolerance, so infinity means unknown.
    double sum_of_squares = std::numeric_limits<double>::infinity();
  };

  double sample_count = 0;                  ///< 0 if unknown.
  std::array<Projection, 4> projections{};  ///< Of the inputs with their extras, targets, weights and visited rows.

  /// Lines for an error that lists differences; empty if there is none.
  std::string list_differences(const DataFingerprint& current) const;
};

/// Reads up to 1,024 rows or 4 MiB, and leaves the RNG state unchanged. `order` is `FitOptions::order`.
/// The values of a data set that returns other values on each read are unknown.
DataFingerprint compute_fingerprint(const Dataset& dataset, const std::function<std::vector<Index>(Index)>& order = {});

/// Of up to 64 elements of each parameter.
DataFingerprint compute_fingerprint(const Parameters& parameters);

/// In [0, 2^62).
Index hash_weights(const Parameters& parameters);

}  // namespace luge

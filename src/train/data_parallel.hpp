#pragma once

#include <luge/core/function_ref.hpp>
#include <luge/data/dataset.hpp>

#include "train/sample_weights.hpp"

namespace luge {

/// The loss over `row_count` rows.
struct LossAccumulator {
  WeightedMean loss{};
  Index row_count = 0;
};

/// Runs `function` with a rank-specific RNG state, then all-reduces the accumulator that it returns, in a collective
/// with the description that it returns. The shared RNG state advances by the largest number of draws on any rank.
LossAccumulator run_with_rank_rng(FunctionRef<std::pair<std::string, LossAccumulator>()> function);

/// Returns this rank's rows of a global batch that all ranks hold.
std::vector<Batch> get_local_shard(std::span<const Batch> parts);

}  // namespace luge

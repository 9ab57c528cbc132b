#pragma once

#include <optional>
#include <vector>

#include <luge/core/owned.hpp>
#include <luge/data/dataset.hpp>
#include <luge/io/plot.hpp>
#include <luge/nn/loss.hpp>
#include <luge/nn/module.hpp>
#include <luge/optim/optimizer.hpp>

namespace luge {

struct RangeTestOptions {
  double from = 1e-6;
  double to = 100;
  Index steps = 200;
  std::optional<Index> batch_size{};  ///< Use the batch size of training.
};

struct RangeTest {
  std::vector<double> rates;
  std::vector<double> losses;  ///< Smoothed over about five steps.
  /// A tenth of the learning rate at the lowest loss. Empty if the loss never fell clearly below its initial value.
  std::optional<double> suggested{};

  io::Plot plot() const;
};

/// Trains with a geometrically increasing learning rate, until the loss is twice its initial value.
/// The model and the RNG state are restored, also after an exception. Pass a new `optimizer`.
RangeTest range_test(nn::Layer& model, Owned<Loss> loss, Owned<Optimizer> optimizer, const Dataset& dataset,
                     const RangeTestOptions& options = {});

}  // namespace luge

#pragma once

#include <vector>

#include <luge/data/dataset.hpp>

namespace luge::data {

/// A transformation of a batch's inputs. `apply` returns a new tensor, and uses only `random` as its RNG.
struct Transform {
  std::function<Tensor(const Tensor& inputs, RandomStream random)> apply;
  bool training_only = false;  ///< True for an augmentation, which evaluation and prediction skip.
  /// True if it moves pixels. `Transformed` then also applies it, with the same random stream, to the target, weight
  /// and extras of shape `[n, height, width]` or `[n, channels, height, width]`.
  bool is_geometric = false;
};

/// Flips each image of `[n, channels, height, width]` horizontally with `probability`. Training only.
Transform random_flip(double probability = 0.5);

/// Zero-pads each image by `padding` on all sides, and crops a random window of the original size. Training only.
Transform random_crop(Index padding);

/// One value per channel (axis 1 of a batch), or a single value for all channels.
struct ChannelStatistics {
  std::vector<double> mean;
  std::vector<double> deviation;
};

/// The mean and standard deviation of each channel of the inputs. A constant channel gets deviation 1.
ChannelStatistics channel_statistics(const Dataset& dataset);

/// `(x - mean) / deviation`, in training and in evaluation.
Transform normalize(const ChannelStatistics& statistics);

/// A dataset with `transforms` applied in order to its inputs. Only geometric ones change per-pixel targets.
///
///     data::Transformed augmented{train, {data::random_flip(), data::normalize({{0.3}, {0.4}})}};
class Transformed final : public Dataset {
 public:
  Transformed(Source source, std::vector<Transform> transforms);

  Index size() const override { return source_->size(); }
  Batch batch(std::span<const Index> rows) const override;
  Batch training_batch(std::span<const Index> rows, RandomStream random) const override;
  Index prefetch() const override { return source_->prefetch(); }
  const std::vector<std::string>& class_names() const override { return source_->class_names(); }

 private:
  Source source_;
  std::vector<Transform> transforms_;
};

}  // namespace luge::data

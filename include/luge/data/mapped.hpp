#pragma once

#include <luge/data/dataset.hpp>
#include <luge/io/file.hpp>

namespace luge::data {

class MappedArray;

/// Samples along the first axis of memory-mapped `.npy` files, which may be larger than memory. Only the requested rows
/// are read. Inputs and floating-point targets are cast to `dtype`, unscaled; other targets to int64.
class MappedNpy final : public Dataset {
 public:
  explicit MappedNpy(const Path& inputs, const Path& targets = {}, DType dtype = f32);

  Index size() const override;
  Batch batch(std::span<const Index> rows) const override;
  Index prefetch() const override { return 2; }

 private:
  std::shared_ptr<const MappedArray> inputs_, targets_;
  DType dtype_;
};

}  // namespace luge::data

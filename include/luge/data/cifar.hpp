#pragma once

#include <luge/data/dataset.hpp>
#include <luge/io/file.hpp>

namespace luge::data {

/// Reads CIFAR-10's binary version: `data_batch_1.bin` to `data_batch_5.bin` and `test_batch.bin`, in `directory` or
/// its subdirectory `cifar-10-batches-bin`. Batches are float32 `[n, 3, 32, 32]` in 0..1, with int64 labels `[n]`.
TrainAndTest<Images> cifar10(const Path& directory);

}  // namespace luge::data

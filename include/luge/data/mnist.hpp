#pragma once

#include <luge/data/dataset.hpp>
#include <luge/io/file.hpp>

namespace luge::data {

/// Reads MNIST, Fashion-MNIST or any dataset with the same four files (`train-images-idx3-ubyte` etc.), with or without
/// `.gz`, and with `-idx` or `.idx`. Batches are float32 `[n, 1, 28, 28]` in 0..1, with int64 labels `[n]`.
TrainAndTest<Images> mnist(const Path& directory);

}  // namespace luge::data

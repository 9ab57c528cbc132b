#pragma once

#include <luge/autograd/tensor.hpp>
#include <luge/io/file.hpp>

namespace luge::io {

/// Reads an IDX file, the format of MNIST, whether gzipped or not. Signed integers are read as int64.
Tensor read_idx(const Path& path);

}  // namespace luge::io

#pragma once

#include <luge/nn/sequential.hpp>

namespace luge::models {

struct CnnOptions {
  Index width = 32;  ///< Output channels of the first convolution. Later ones have two and four times as many.
  double dropout = 0.3;
};

/// Four convolutions with batch normalization, then two linear layers. For small images of at least 4 by 4 pixels.
nn::Sequential cnn(Index channels, Index classes, const CnnOptions& options = {});

}  // namespace luge::models

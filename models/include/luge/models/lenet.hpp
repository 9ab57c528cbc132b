#pragma once

#include <luge/nn/sequential.hpp>

namespace luge::models {

/// LeNet-5 (LeCun et al., 1998) in its usual modern form, with ReLU and max-pooling.
/// `image` is `[channels, height, width]`, at least 12 by 12.
nn::Sequential lenet(const Shape& image, Index classes);

}  // namespace luge::models

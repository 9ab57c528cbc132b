#pragma once

#include "common.hpp"

struct Context {
  Tensor x = randn({2, 5, 28});
  Tensor lengths = tensor<Index>({2}, {5, 3});
  Tensor is_padding = arange(5) >= unsqueeze(lengths, 1);
};

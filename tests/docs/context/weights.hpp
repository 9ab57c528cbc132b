#pragma once

#include <array>

#include "common.hpp"

struct Context {
  Context() { save(models::mlp({8, 256, 10}), "pretrained.safetensors"); }

  static std::array<float, 8> read_sensors() { return {1, 2, 3, 4, 5, 6, 7, 8}; }

  nn::Sequential model = models::mlp({8, 256, 10}), policy = models::mlp({8, 16, 4});
  data::InMemory train = make_dataset(30);
  Tensor inputs = randn({2, 8});
};

// What every page of the manual assumes. Each other header here defines one page's `Context`: see ../extract.sh.
#pragma once

#include <fmt/core.h>

#include <cmath>

#include <luge/luge.hpp>
#include <luge/models/mlp.hpp>

using namespace luge;

/// `count` samples of 8 features, in 3 classes.
inline data::InMemory make_dataset(Index count) {
  const Tensor inputs = randn({count, 8});
  return data::InMemory{inputs, argmax(slice(inputs, 1, 0, 3), 1)};
}

/// A small classification problem.
struct Classification {
  nn::Sequential model = models::mlp({8, 16, 3});
  data::InMemory train = make_dataset(300), validation = make_dataset(30), test = make_dataset(30);
};

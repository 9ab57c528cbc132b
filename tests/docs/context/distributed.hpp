#pragma once

#include "common.hpp"

struct Context : Classification {
  Trainer trainer{model, loss::CrossEntropy{}, optim::Adam{}};
};

#pragma once

#include "common.hpp"

struct Context {
  data::Images images{cast(randint(0, 256, {40, 3, 8, 8}), u8), randint(0, 2, {40})};
};

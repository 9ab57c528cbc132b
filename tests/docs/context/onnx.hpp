#pragma once

#include "common.hpp"

struct Context {
  nn::Sequential model{nn::Flatten{}, nn::Linear{784, 10}};
};

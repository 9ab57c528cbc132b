#pragma once

#include "common.hpp"

struct Context {};

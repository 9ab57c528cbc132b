#pragma once

#include "common.hpp"

using Context = Classification;

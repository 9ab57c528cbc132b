#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <luge/core/shape.hpp>

namespace luge::data {

/// For each of `names`, the index of the equal one in `known_names`, or else of the only one that differs just in
/// letter case and Unicode form. Empty for an unknown name, and where an inexact match would merge two of `names`.
std::vector<std::optional<Index>> match_class_names(std::span<const std::string> names,
                                                    std::span<const std::string> known_names);

}  // namespace luge::data

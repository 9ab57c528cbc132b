#include <fmt/format.h>

#include <algorithm>

#include <luge/nn/module.hpp>

#include "nn/walk.hpp"

namespace luge::nn {

std::string to_string(const Module& model) {
  std::vector<std::pair<std::string, Index>> rows;
  walk_const(model, {.module = [&](const std::string& path, const Module& module) {
               const std::size_t depth = path.empty() ? 0 : std::ranges::count(path, '.') + 1;
               std::string label =
                   std::string(2 * depth, ' ') + (path.empty() ? "" : path + ": ") + short_name(typeid(module));
               if (const std::string settings = module.settings(); !settings.empty()) label += "(" + settings + ")";
               rows.emplace_back(label, module.parameter_count());
             }});

  std::size_t label_width = 0;
  for (const auto& [label, count] : rows) label_width = std::max(label_width, label.size());
  std::string table;
  for (const auto& [label, count] : rows)
    table += count == 0 ? label + "\n" : fmt::format("{:{}}  {:>10}\n", label, label_width, count);
  Index trainable_count = 0;
  for (const auto& [name, value] : model.parameters()) trainable_count += value.requires_grad() ? value.numel() : 0;
  return table + fmt::format("{} parameters, {} trainable", rows[0].second, trainable_count);
}

}  // namespace luge::nn

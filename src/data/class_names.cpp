#include "data/class_names.hpp"

#include <map>

#include "core/text.hpp"

namespace luge::data {

std::vector<std::optional<Index>> match_class_names(std::span<const std::string> names,
                                                    std::span<const std::string> known_names) {
  std::map<std::string, std::optional<Index>> by_name, by_folded_name;
  for (Index label = 0; label < std::ssize(known_names); ++label) {
    by_name.emplace(known_names[label], label);
    const auto [entry, is_new] = by_folded_name.emplace(fold_text(known_names[label]), label);
    if (!is_new) entry->second.reset();
  }
  std::vector<std::optional<Index>> labels;
  std::map<std::optional<Index>, Index> match_counts;
  for (const std::string& name : names)
    ++match_counts[labels.emplace_back(by_name.contains(name) ? by_name[name] : by_folded_name[fold_text(name)])];
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!by_name.contains(names[i]) && match_counts[labels[i]] > 1) labels[i].reset();
  }
  return labels;
}

}  // namespace luge::data

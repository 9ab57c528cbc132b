#include "train/state_dict.hpp"

#include <algorithm>

#include <luge/ops/shape.hpp>

namespace luge {

const Tensor* find_entry(const StateDict& state, std::string_view name) {
  const auto found = std::ranges::find(state, name, &Parameter::name);
  return found == state.end() ? nullptr : &found->value;
}

const Tensor& lookup(const StateDict& state, std::string_view name) {
  const Tensor* value = find_entry(state, name);
  require(value != nullptr, "the state dict has no \"{}\"", name);
  return *value;
}

Tensor encode_texts(const std::vector<std::string>& texts) {
  std::vector<std::uint8_t> bytes;
  for (const std::string& text : texts) bytes.append_range(std::span(text.c_str(), text.size() + 1));
  return tensor({bytes.size()}, bytes);
}

std::vector<std::string> decode_texts(const Tensor& bytes) {
  std::vector<std::string> texts(1);
  for (const std::uint8_t byte : bytes.to_vector<std::uint8_t>()) {
    if (byte == 0) {
      texts.emplace_back();
    } else {
      texts.back() += static_cast<char>(byte);
    }
  }
  texts.pop_back();
  return texts;
}

void append_with_prefix(StateDict& state, std::string_view prefix, const StateDict& part) {
  for (const auto& [name, value] : part) state.push_back({std::string(prefix) + name, value});
}

StateDict filter_by_prefix(const StateDict& state, std::string_view prefix) {
  StateDict part;
  for (const auto& [name, value] : state) {
    if (name.starts_with(prefix)) part.push_back({name.substr(prefix.size()), value});
  }
  return part;
}

StateDict clone_state_dict(StateDict state) {
  for (auto& [name, value] : state) value = clone(detach(value));
  return state;
}

Index get_count(const StateDict& state, std::string_view name) {
  const auto count = get_scalar<Index>(state, name);
  require(is_count(count), "\"{}\" is {}, which is not a count", name, count);
  return count;
}

}  // namespace luge

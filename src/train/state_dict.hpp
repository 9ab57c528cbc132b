// Functions that build and parse state dicts.
#pragma once

#include <array>

#include <luge/train/callback.hpp>

namespace luge {

void append_with_prefix(StateDict& state, std::string_view prefix, const StateDict& part);

/// The tensors whose names start with `prefix`, with the prefix removed.
StateDict filter_by_prefix(const StateDict& state, std::string_view prefix);

/// A deep copy, detached from the tape.
StateDict clone_state_dict(StateDict state);

template <Element T>
Parameter make_scalar_entry(std::string name, T value) {
  return {std::move(name), tensor<T>({}, {value})};
}

/// Null if there is no tensor called `name`.
const Tensor* find_entry(const StateDict& state, std::string_view name);

/// uint8: each text, null-terminated.
Tensor encode_texts(const std::vector<std::string>& texts);
std::vector<std::string> decode_texts(const Tensor& bytes);

/// The tensor called `name`, which must be `[k, column_count]`, as rows.
template <Element T, std::size_t column_count>
std::vector<std::array<T, column_count>> read_rows(const StateDict& state, std::string_view name) {
  const Tensor& table = lookup(state, name);
  require(table.dtype() == dtype_of<T> && table.rank() == 2 && table.size(1) == column_count,
          "\"{}\" is {} {}, expected {} [k, {}]", name, table.dtype(), table.shape(), dtype_of<T>, column_count);
  const std::vector<T> values = table.to_vector<T>();
  std::vector<std::array<T, column_count>> rows(table.size(0));
  for (std::size_t i = 0; i < values.size(); ++i) rows[i / column_count][i % column_count] = values[i];
  return rows;
}

/// A `[k, column_count]` tensor with the `std::array` that `make_row` returns for each item.
Parameter make_table(std::string name, const auto& items, const auto& make_row) {
  using Row = decltype(make_row(*items.begin()));
  std::vector<typename Row::value_type> values;
  for (const auto& item : items) values.append_range(make_row(item));
  return {std::move(name), tensor({items.size(), std::tuple_size_v<Row>}, values)};
}

/// Throws unless `state` has a scalar of type `T` called `name`.
template <Element T>
T get_scalar(const StateDict& state, std::string_view name) {
  const Tensor& value = lookup(state, name);
  require(value.dtype() == dtype_of<T> && value.numel() == 1, "\"{}\" is {} {}, expected a {} scalar", name,
          value.dtype(), value.shape(), dtype_of<T>);
  return *value.data<T>();
}

/// Whether `number` is not negative, and can be incremented without overflow.
inline bool is_count(Index number) { return number >= 0 && number < Index{1} << 62; }

/// A scalar for which `is_count` holds.
Index get_count(const StateDict& state, std::string_view name);

}  // namespace luge

#pragma once

#include <string>
#include <tuple>
#include <vector>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// A parameter's function in its model. Used by weight-decay masks, and by optimizers with a separate rule for
/// matrices.
enum class Role : std::uint8_t { unspecified, matrix, embedding, bias, norm };

/// A named tensor. It unpacks as `auto [name, value]`.
struct Parameter {
  /// Another name of a tied parameter, and its role under that name.
  struct Alias {
    std::string name;
    Role role = Role::unspecified;
    bool is_last_of_role = false;  ///< No later parameter of the model has this role.
  };

  std::string name;
  Tensor value;
  Role role = Role::unspecified;
  std::vector<Alias> aliases{};

  template <std::size_t I>
  const auto& get() const {
    return std::get<I>(std::tie(name, value));
  }
  template <std::size_t I>
  auto& get() {
    return std::get<I>(std::tie(name, value));
  }
};

using Parameters = std::vector<Parameter>;

/// Named tensors of any kind: a model's parameters and buffers, an optimizer's state, the contents of a file.
using StateDict = std::vector<Parameter>;

}  // namespace luge

template <>
struct std::tuple_size<luge::Parameter> : std::integral_constant<std::size_t, 2> {};

template <std::size_t I>
struct std::tuple_element<I, luge::Parameter> : std::conditional<I == 0, std::string, luge::Tensor> {};

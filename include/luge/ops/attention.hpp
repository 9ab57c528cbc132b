#pragma once

#include <optional>

#include <luge/autograd/tensor.hpp>

namespace luge {

/// Which corner of the `[queries, keys]` scores the diagonal of a causal mask runs through.
enum class CausalAlignment : std::uint8_t {
  upper_left,   ///< Query i attends to keys 0 to i, as with PyTorch's `is_causal`.
  lower_right,  ///< The last query attends to every key, as in decoding with cached keys.
};

struct AttentionOptions {
  /// Broadcasts to `[*, queries, keys]`. A bool mask is true where a query may attend to a key; a floating-point mask
  /// is added to the scores.
  Tensor mask{};
  double dropout = 0;
  bool causal = false;            ///< A query attends to no later key.
  std::optional<double> scale{};  ///< 1 / sqrt(size) by default.
  /// Required if `causal` is set and the numbers of queries and keys differ.
  std::optional<CausalAlignment> alignment{};
};

/// softmax(query * transpose(key) * scale + mask) * value, for `[*, queries, size]`, `[*, keys, size]` and
/// `[*, keys, value size]`. The output of a fully masked query is 0. Masked keys and values affect no result
/// and no gradient, even if they are infinite or NaN.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

}  // namespace luge

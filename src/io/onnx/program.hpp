// A traced forward pass: a list of nodes that is valid for every batch size.
#pragma once

#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include <luge/io/onnx.hpp>

namespace luge::io::onnx {

/// offset + coefficient * batch_size
struct AffineExpression {
  double offset = 0, coefficient = 0;

  bool is_constant() const { return coefficient == 0; }
  double evaluate(Index batch_size) const {
    return is_constant() ? offset : offset + coefficient * static_cast<double>(batch_size);
  }
  friend bool operator==(const AffineExpression&, const AffineExpression&) = default;
};

using AffineExpressions = std::vector<AffineExpression>;

/// The node index of an undefined optional input.
inline constexpr int absent_input = -1;

/// One traced op. The program's inputs are its first nodes.
struct Node {
  std::string_view op;  ///< "input", "constant", or the name that the op passed to `trace_op`.
  std::vector<int> inputs{};
  std::vector<AffineExpressions> attributes{};
  AffineExpressions shape{};
  DType dtype = f32;
  bool is_dynamic = false;          ///< Depends on the inputs or the batch size.
  const char* reader_op = nullptr;  ///< A custom op that read the result's elements.

  /// For a constant: the tensor that the pass used, its version and row-major values at that time, and its name.
  Tensor source{};
  std::uint64_t version = 0;
  Tensor values{};
  std::string name{};
};

struct Program {
  std::vector<Node> nodes;
  std::vector<int> outputs;
};

/// The maximum message size of protobuf parsers.
inline constexpr Index max_file_bytes = std::numeric_limits<std::int32_t>::max();
inline constexpr const char* file_too_large_message = "the model exceeds the 2 GB size limit of an ONNX file";

using BatchAxes = std::vector<std::optional<Index>>;

/// Traces `pass` at many batch sizes. `batch_axes` has an entry for each example, and `state` names the constants.
Program trace(const OnnxPass& pass, const Tensors& examples, const BatchAxes& batch_axes, const StateDict& state);

}  // namespace luge::io::onnx

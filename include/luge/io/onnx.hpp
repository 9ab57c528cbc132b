// Exports a model's forward pass, in evaluation mode, as an ONNX file (opset 17) with a dynamic batch size.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <luge/io/file.hpp>
#include <luge/nn/module.hpp>

namespace luge {

/// Each list is empty, or has one entry per input or output.
struct OnnxOptions {
  std::vector<std::string> inputs{};   ///< Default: `input`, or `input_0`, `input_1`, ...
  std::vector<std::string> outputs{};  ///< Default: `output`, or `output_0`, `output_1`, ...
  /// The batch axis of each input: 0 by default, or `std::nullopt` for an input of fixed shape.
  std::vector<std::optional<Index>> batch_axes{};
};

/// `example` is a valid input of `model`. It fixes the exported input's dtype and shape, except for the batch size. If
/// the trace would not be valid for all such inputs, throws and leaves `path` unchanged.
void export_onnx(const nn::Layer& model, const Tensor& example, const Path& path, const OnnxOptions& options = {});

using OnnxPass = std::function<Tensors(const Tensors&)>;

/// Exports a function of multiple inputs and outputs. `model` supplies the names of the tensors that `pass` uses.
///
///     export_onnx(lstm, [&](const Tensors& in) -> Tensors { return {lstm(in[0], {.lengths = in[1]}).h}; },
///                 {x, lengths}, "lstm.onnx");
void export_onnx(const nn::Module& model, const OnnxPass& pass, const Tensors& examples, const Path& path,
                 const OnnxOptions& options = {});
void export_onnx(const OnnxPass& pass, const Tensors& examples, const Path& path, const OnnxOptions& options = {});

}  // namespace luge

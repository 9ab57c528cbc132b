// Export test cases for every model, layer and op. tests/outside/onnx_runtime.py runs the same cases in ONNX Runtime.
#pragma once

#include <memory>

#include <luge/io/onnx.hpp>

namespace luge::test {

struct OnnxCase {
  std::string name;
  std::function<Tensors(Index batch_size)> make_inputs;
  OnnxPass pass;
  OnnxOptions options{};
  std::shared_ptr<const nn::Module> model = std::make_shared<nn::Module>();

  void export_to(const Path& path) const { export_onnx(*model, pass, make_inputs(4), path, options); }
};

std::vector<OnnxCase> make_onnx_cases();

}  // namespace luge::test

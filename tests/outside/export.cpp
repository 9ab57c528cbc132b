// The C++ side of onnx_runtime.py. usage: export DIRECTORY
// Writes DIRECTORY/CASE/model.onnx, and luge's inputs and outputs as DIRECTORY/CASE/BATCH/{input,output}_N.npy.
#include <luge/io/npy.hpp>

#include "../io/onnx_cases.hpp"

using namespace luge;

int main(int argc, char** argv) try {
  require(argc == 2, "usage: export DIRECTORY");
  for (const test::OnnxCase& entry : test::make_onnx_cases()) {
    const Path directory = Path(argv[1]) / entry.name;
    io::make_folder(directory);
    entry.export_to(directory / "model.onnx");
    for (const Index batch_size : {1, 3, 11}) {
      const auto write_tensors = [&, batch_directory = directory / std::to_string(batch_size)](const char* kind,
                                                                                               const Tensors& values) {
        io::make_folder(batch_directory);
        for (std::size_t i = 0; i < values.size(); ++i)
          io::write_npy(batch_directory / fmt::format("{}_{}.npy", kind, i), values[i]);
      };
      const nn::Inference inference;
      const Tensors inputs = entry.make_inputs(batch_size);
      write_tensors("input", inputs);
      write_tensors("output", entry.pass(inputs));
    }
  }
} catch (const Error& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

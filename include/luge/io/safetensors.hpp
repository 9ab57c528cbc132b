#pragma once

#include <map>
#include <string>

#include <luge/autograd/parameter.hpp>
#include <luge/io/file.hpp>
#include <luge/nn/module.hpp>

namespace luge {

/// Writes the parameters and buffers of `model` as safetensors, with PyTorch's names and layouts. Throws NonFinite
/// instead of replacing a file's finite weights with non-finite ones. With multiple ranks, only rank 0 writes; in
/// `load`, rank 0 reads and broadcasts.
void save(const nn::Module& model, const Path& path, std::map<std::string, std::string> metadata = {});

/// Loads weights written by `save` or by PyTorch. If the file is damaged or does not match, `model` is unchanged.
nn::LoadReport load(nn::Module& model, const Path& path, const nn::LoadOptions& options = {});

namespace io {

/// The metadata key that identifies a Trainer checkpoint. Its value is the format version.
inline constexpr const char* checkpoint_key = "luge_checkpoint";

struct Safetensors {
  StateDict tensors;
  std::map<std::string, std::string> metadata{};
  /// Whether the file ends with a tensor `__crc32__`, the checksum of every byte before it. Reading verifies it.
  bool checksum = false;
};

void write_safetensors(const Path& path, const Safetensors& contents);
/// float16 and bfloat16 become float32, and integer types other than uint8 become int64.
Safetensors read_safetensors(const Path& path);

}  // namespace io
}  // namespace luge

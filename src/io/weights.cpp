// Saves and loads a model's weights.
#include <algorithm>
#include <cstdio>

#include <luge/ops/math.hpp>

#include "io/guarded_write.hpp"
#include "io/input.hpp"
#include "mpi/collectives.hpp"

namespace luge {
namespace io {

void require_no_new_non_finite(const Path& path, const StateDict& tensors) {
  if (std::error_code ignored; !exists(path, ignored) || std::ranges::all_of(tensors, all_finite, &Parameter::value))
    return;
  std::map<std::string, bool> was_finite;
  try {
    for (const auto& [name, value] : read_safetensors(path).tensors) was_finite[name] = all_finite(value);
  } catch (const Error&) {
    was_finite.clear();  // a file of another format
  }
  for (const auto& [name, value] : tensors) {
    const auto saved = was_finite.find(name);
    if (!all_finite(value) && (saved == was_finite.end() ? value.is_variable() : saved->second))
      throw NonFinite(fmt::format("{}: \"{}\" is not finite, so the file is left unchanged", path.string(), name));
  }
}

bool is_saved_by_skipped_stage(const Path& path) {
  if (std::error_code ignored; skipped_stage.expired() || !exists(path, ignored)) return false;
  const std::string message = fmt::format(
      "{} is left unchanged: the last fit resumed from a later stage, so the model has that stage's weights\n",
      path.string());
  std::fputs(message.c_str(), stderr);
  return true;
}

void write_weights(const StateDict& weights, const Path& path, std::map<std::string, std::string> metadata,
                   WriteGuard guard) {
  metadata.emplace("format", "pt");
  write_safetensors(path, {.tensors = weights, .metadata = std::move(metadata)}, [&](const Path& temporary_path) {
    require(!read_metadata(path).contains(checkpoint_key),
            "{}: this is a checkpoint, and overwriting it with weights only would lose its optimizer state. Save "
            "them to another path",
            path.string());
    require_no_new_non_finite(path, weights);
    if (guard) guard(temporary_path);
  });
}

}  // namespace io

void save(const nn::Module& model, const Path& path, std::map<std::string, std::string> metadata) {
  if (mpi::rank() == 0 && !io::is_saved_by_skipped_stage(path))
    io::write_weights(model.state_dict(), path, std::move(metadata), {});
}

nn::LoadReport load(nn::Module& model, const Path& path, const nn::LoadOptions& options) {
  StateDict tensors;
  mpi::run_on_root("load a model", [&] {
    io::Safetensors file = io::read_safetensors(path);
    require(options.rename || !file.metadata.contains(io::checkpoint_key),
            "{}: this is a checkpoint. Read it with Trainer::load_checkpoint, or select its \"model.\" tensors with "
            "the option rename",
            path.string());
    tensors = std::move(file.tensors);
  });
  mpi::broadcast(tensors);
  return io::add_path_context(path, [&] { return model.load_state_dict(tensors, options); });
}

}  // namespace luge

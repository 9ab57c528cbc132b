// Resuming a program that calls `fit` several times. Each finished call is a stage, and the checkpoint with which it
// ended is kept, so that a restarted program sees the same state after each call as an uninterrupted one.
#include <algorithm>

#include "io/guarded_write.hpp"
#include "io/input.hpp"
#include "mpi/collectives.hpp"
#include "train/state_dict.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

// A program that calls `fit` once per epoch must not fill the disk.
constexpr Index min_kept_stage_count = 8;
constexpr Index max_kept_bytes = Index{256} << 20;

Path get_stage_path(const Path& checkpoint_path, Index last_step) {
  return get_stage_directory(checkpoint_path) / fmt::format("step-{}.safetensors", last_step);
}

// Whether the run has continued since the stage ended.
bool is_superseded(const Stage& stage, const TrainingState& saved) {
  return saved.progress.step - 1 > stage.last_step || saved.stage_checksums.contains(stage.last_step);
}

bool is_stage_kept(const Path& path, const Stage& stage, const TrainingState& saved) {
  bool is_kept = false;
  mpi::run_on_root("find a stage's checkpoint", [&] {
    const auto expected = saved.stage_checksums.find(stage.last_step);
    is_kept = expected != saved.stage_checksums.end() &&
              io::read_checksum(get_stage_path(path, stage.last_step), checkpoint_checksum_bytes) == expected->second;
  });
  mpi::broadcast(is_kept);
  return is_kept;
}

// Whether the model is the checkpoint's with some parameters changed, as when a second Trainer gets a new head.
bool is_partly_trained(const Parameters& parameters, const StateDict& tensors) {
  std::map<std::string_view, const Tensor*> saved;
  for (const auto& [name, value] : tensors) saved[name] = &value;
  bool has_equal = false, has_different = false;
  for (const auto& [name, value] : parameters) {
    const auto found = saved.find("model." + name);
    if (found == saved.end() || !saved.contains("optimizer." + name + ".step") || value.numel() < 2) continue;
    (internal::get_byte_view(internal::ensure_layout(value)) == internal::get_byte_view(*found->second)
         ? has_equal
         : has_different) = true;
  }
  return has_equal && has_different;
}

std::string list_stage_differences(const Trainer::Impl& impl, const Checkpoint& checkpoint,
                                   const StageRequest& request) {
  const TrainingState& saved = checkpoint.state;
  const auto list_source_differences = [&](const char* key, const DataFingerprint& current) {
    const auto source = saved.data_sources.find(key);
    return source == saved.data_sources.end() ? "" : source->second.fingerprint.list_differences(current);
  };
  const auto has_same = [&](const char* key) {
    return saved.stage_settings.contains(key) && saved.stage_settings.at(key) == request.settings.at(key);
  };
  std::string lines = (request.list_batch_differences ? request.list_batch_differences(saved) : "") +
                      list_source_differences("", request.data);
  // After a skipped stage, the program has computed its settings from a later state.
  if (impl.skipped_stage || !(has_same("epochs") || has_same("step"))) return lines;
  for (const auto& [name, value] : request.settings) {
    // A run may be extended, and then with a callback's options changed.
    if (name == "epochs" || name == "step" || (name.starts_with("callback ") && !has_same("epochs"))) continue;
    if (const auto found = saved.stage_settings.find(name); found != saved.stage_settings.end())
      lines += format_difference(name + " at the start of this fit", found->second, value);
  }
  // Other initial weights are expected under another seed, which a resumed run ignores.
  const bool is_finished = saved.has_finished(request.epochs);
  if (!list_source_differences(stage_weights_key, request.weights).empty() &&
      ((is_finished && has_same("step") && saved.shuffle_stream.key == impl.state.shuffle_stream.key) ||
       (impl.state.progress.step == 1 && is_partly_trained(impl.parameters, checkpoint.tensors))))
    lines += "\n  the weights at the start of this fit differ, and resuming would discard them";
  return lines;
}

// An epoch's time in seconds distinguishes a run from any other, even from a bitwise identical one.
bool is_continuation(const History& earlier, const History& later) {
  return !earlier.empty() && earlier.size() <= later.size() &&
         later[earlier.size() - 1].seconds == earlier.back().seconds;
}

}  // namespace

Path get_stage_directory(const Path& checkpoint_path) { return Path(checkpoint_path) += ".stages"; }

bool can_keep_stage(const TrainingState& state, const Path& checkpoint_path) {
  if (std::error_code ignored; !exists(checkpoint_path, ignored)) return false;
  const Index kept_count = std::ssize(state.stage_checksums);
  return kept_count < min_kept_stage_count || kept_count * io::file_size(checkpoint_path) < max_kept_bytes;
}

void keep_file(const Path& path, const Path& kept_path) {
  io::make_folder(kept_path.parent_path());
  std::error_code error;
  remove(kept_path, error);
  create_hard_link(make_canonical(path), kept_path, error);
  if (error) io::write_file(kept_path, io::read_file(path));  // FAT and many network file systems have no links
}

void Trainer::Impl::resume(const Path& path, const StageRequest& request) {
  // This call had nothing to do when the program first ran, too.
  if (is_behind_checkpoint && state.has_finished(request.epochs) && !state.stages.contains(request.epochs)) return;

  Checkpoint checkpoint = read_checkpoint(path);
  const auto found = checkpoint.state.stages.find(request.epochs);
  const bool is_behind = found != checkpoint.state.stages.end() && is_superseded(found->second, checkpoint.state);
  const Stage stage = is_behind ? found->second : Stage{};
  const bool is_skipped = is_behind && !is_stage_kept(path, stage, checkpoint.state);
  if (is_behind && !is_skipped) checkpoint = read_checkpoint(get_stage_path(path, stage.last_step));

  const std::string differences =
      checkpoint.state.schedule_samples.list_differences(*schedule) +
      (is_skipped ? stage.data.list_differences(request.data) : list_stage_differences(*this, checkpoint, request));
  restore(std::move(checkpoint), is_skipped ? Comparison::skipped_stage : Comparison::resume, differences);
  is_behind_checkpoint = is_behind;
  if (is_behind) owned_checkpoints.erase(make_canonical(path));  // the later stage must load it again
  if (is_skipped) io::skipped_stage = skipped_stage = std::make_shared<const Path>(make_canonical(path));
}

bool Trainer::Impl::recognize_repeated_save(const Path& path) {
  if (!resumed_from_step || fit_checkpoint_path.empty() || !is_from_other_run(path) ||
      !io::read_metadata(path).contains(io::checkpoint_key))
    return false;
  const Checkpoint checkpoint = read_checkpoint(path);
  const History& saved = checkpoint.state.history;
  const bool is_ancestor =
      is_continuation(saved, state.history) && saved.back().step == checkpoint.state.progress.step - 1;
  if (is_behind_checkpoint && (is_continuation(state.history, saved) || (skipped_stage && is_ancestor))) return true;
  if (is_ancestor && make_canonical(path) != fit_checkpoint_path)
    owned_checkpoints[make_canonical(path)] = {checkpoint.checksum};
  return false;
}

void Trainer::Impl::keep_stage_checkpoint(const Path& path, const OwnedCheckpoint& checkpoint) {
  if (!checkpoint.ends_stage || !can_keep_stage(state, path)) return;
  keep_file(path, get_stage_path(path, checkpoint.last_step));
  state.stage_checksums[checkpoint.last_step] = checkpoint.checksum;
}

}  // namespace luge

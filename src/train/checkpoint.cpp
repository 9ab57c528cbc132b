// Saving and loading checkpoints. docs/checkpoints.md describes the file format.
#include <algorithm>
#include <set>

#include <luge/ops/math.hpp>

#include "io/guarded_write.hpp"
#include "io/input.hpp"
#include "mpi/collectives.hpp"
#include "train/state_dict.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

using Impl = Trainer::Impl;

constexpr int format_version = 2;
constexpr std::string_view same_prefix = "same.";
constexpr std::string_view stage_prefix = "stage.";
constexpr std::string_view option_prefix = "optimizer option ";
constexpr const char* start_suffix = " at the start";

Description describe_run(const Impl& impl) {
  Description description{{"loss", impl.objective.describe()}};
  for (const auto& [name, value] : impl.state.initial_settings) description[name + start_suffix] = value;
  description["optimizer"] = impl.optimizer->name();
  for (const auto& [option, value] : impl.optimizer->settings())
    description[std::string(option_prefix) + option] = value;
  nn::Visitor::walk(impl.model, {.module = [&](const std::string& path, const nn::Module& module) {
                      description[path.empty() ? "model" : fmt::format("module \"{}\"", path)] =
                          fmt::format("{}({})", short_name(typeid(module)), module.settings());
                    }});
  return description;
}

Description describe_tensors(const StateDict& tensors) {
  Description description;
  for (const auto& [name, value] : tensors)
    description[fmt::format("tensor \"{}\"", name)] = fmt::format("{} {}", value.dtype(), value.shape());
  return description;
}

// Everything except the model's tensors.
StateDict collect_state_dict(const Impl& impl) {
  StateDict tensors = impl.state.state_dict();
  const RandomState random = random_state();
  tensors.push_back(make_scalar_entry("random.seed", static_cast<Index>(random.seed)));
  tensors.push_back(make_scalar_entry("random.draws", static_cast<Index>(random.draws)));
  append_with_prefix(tensors, "", impl.save_mutable_settings());
  append_with_prefix(tensors, "optimizer.", impl.optimizer->state_dict(impl.parameters));
  for (const auto& [name, callback] : name_callbacks(impl))
    append_with_prefix(tensors, fmt::format("callback.{}.", name), callback->state_dict());
  return tensors;
}

std::string list_callback_differences(const Impl& impl, const StateDict& tensors) {
  Description saved, current;
  for (const auto& [key, value] : filter_by_prefix(tensors, "callback."))
    saved["callback " + key.substr(0, key.find('.'))] = "one";
  for (const auto& [name, callback] : name_callbacks(impl)) {
    const std::string label = "callback " + name;
    if (saved.contains(label) || !callback->state_dict().empty()) current[label] = "one";
  }
  return list_differences(saved, current);
}

// Any component may reject its state. The model is last, since it is already validated and is the largest to roll back.
void load_components(const Impl& impl, const StateDict& tensors, const OptimizerOptions& options) {
  std::vector<std::pair<Callback*, StateDict>> loaded_callbacks;
  const StateDict previous_optimizer_state = impl.optimizer->state_dict(impl.parameters);
  const OptimizerOptions previous_options = impl.optimizer->options();
  impl.optimizer->load_state_dict(impl.parameters, filter_by_prefix(tensors, "optimizer."));
  std::string component = "the optimizer's options";
  try {
    impl.optimizer->configure(options);
    for (const auto& [name, callback] : name_callbacks(impl)) {
      const StateDict callback_state = filter_by_prefix(tensors, fmt::format("callback.{}.", name));
      if (callback_state.empty()) continue;
      component = name;
      loaded_callbacks.emplace_back(callback, clone_state_dict(callback->state_dict()));
      callback->load_state_dict(callback_state);
    }
    component = "the model";
    impl.model.load_state_dict(filter_by_prefix(tensors, "model."));
  } catch (const std::exception& error) {
    for (const auto& [callback, previous_state] : loaded_callbacks) callback->load_state_dict(previous_state);
    impl.optimizer->configure(previous_options);
    impl.optimizer->load_state_dict(impl.parameters, previous_optimizer_state);
    fail("{}: {}", component, error.what());
  }
}

OwnedCheckpoint make_owned_checkpoint(const TrainingState& state, Index checksum) {
  const Index last_step = state.progress.step - 1;
  const bool ends_stage =
      !state.stage_checksums.contains(last_step) &&
      std::ranges::any_of(state.stages, [&](const auto& stage) { return stage.second.last_step == last_step; });
  return {checksum, last_step, state.progress.epoch, ends_stage};
}

}  // namespace

std::map<std::string, Callback*> name_callbacks(const Impl& impl) {
  std::map<std::string, Callback*> callbacks;
  std::map<std::string, int> class_counts;
  for (const Owned<Callback>& owned : impl.callbacks) {
    Callback& callback = *owned;
    const std::string class_name = short_name(typeid(callback));
    const int count = ++class_counts[class_name];
    callbacks[count == 1 ? class_name : fmt::format("{}#{}", class_name, count)] = &callback;
  }
  return callbacks;
}

Path make_canonical(const Path& path) {
  std::error_code ignored;
  return weakly_canonical(absolute(path, ignored), ignored);
}

std::string list_differences(Description saved, Description current) {
  for (const auto& [label, value] : saved) current.emplace(label, "none");
  std::string lines;
  for (const auto& [label, value] : current) {
    const std::string& saved_value = saved.emplace(label, "none").first->second;
    // An option on only one side belongs to another optimizer, or is newer than the file.
    if (!label.starts_with(option_prefix) || (saved_value != "none" && value != "none"))
      lines += format_difference(label, saved_value, value);
  }
  return lines;
}

bool Impl::is_from_other_run(const Path& path) const {
  const std::optional<Index> checksum = io::read_checksum(path, checkpoint_checksum_bytes);
  const auto owned = owned_checkpoints.find(make_canonical(path));
  return checksum && (owned == owned_checkpoints.end() || owned->second.checksum != *checksum);
}

void Impl::require_ownership(const Path& path) const {
  require(!is_from_other_run(path),
          "{}: another run has written this file. Resume from it, remove it, or choose another path", path.string());
}

void Impl::save(const Path& path) {
  require_ownership(path);
  refresh_parameters();
  for (const auto& [name, value] : parameters) {
    if (!all_finite(value)) {
      throw NonFinite(fmt::format("step {}: \"{}\" is not finite, so {} is left unchanged", state.progress.step - 1,
                                  name, path.string()));
    }
  }
  if (fit_options == nullptr) detect_changed_weights();
  if (const auto owned = owned_checkpoints.find(make_canonical(path));
      owned != owned_checkpoints.end() && owned->first == fit_checkpoint_path)
    keep_stage_checkpoint(path, owned->second);

  io::Safetensors file{.tensors = collect_state_dict(*this),
                       .metadata = {{io::checkpoint_key, std::to_string(format_version)}},
                       .checksum = true};
  append_with_prefix(file.tensors, "model.", model.state_dict());
  for (const auto& [label, value] : describe_run(*this)) file.metadata[std::string(same_prefix) + label] = value;
  for (const auto& [label, value] : state.stage_settings) file.metadata[std::string(stage_prefix) + label] = value;
  StateDict trained_tensors = file.tensors;
  std::erase_if(trained_tensors, [](const Parameter& tensor) {
    return !tensor.name.starts_with("model.") && !tensor.name.starts_with("optimizer.");
  });

  io::make_folder(path.parent_path());
  Index checksum = 0;
  io::write_safetensors(path, file, [&](const Path& temporary_path) {
    require_ownership(path);
    io::require_no_new_non_finite(path, trained_tensors);
    checksum = *io::read_checksum(temporary_path, checkpoint_checksum_bytes);
  });
  owned_checkpoints[make_canonical(path)] = make_owned_checkpoint(state, checksum);
}

void Impl::save_if_outdated(const Path& path) {
  const auto owned = owned_checkpoints.find(make_canonical(path));
  const bool is_current = owned != owned_checkpoints.end() && owned->second.last_step == state.progress.step - 1 &&
                          owned->second.epoch == state.progress.epoch &&
                          owned->second.checksum == io::read_checksum(path, checkpoint_checksum_bytes);
  if (!is_current) save(path);
}

void Trainer::save_checkpoint(const Path& path) {
  mpi::run_on_root("save a checkpoint", [&] {
    if (!impl_->recognize_repeated_save(path)) impl_->save(path);
  });
}

Checkpoint read_checkpoint(const Path& path) {
  Checkpoint checkpoint{path};
  io::Safetensors file;
  mpi::run_on_root("load a checkpoint", [&] {
    checkpoint.checksum = io::read_checksum(path, checkpoint_checksum_bytes).value_or(0);
    file = io::read_safetensors(path);
  });
  mpi::broadcast(file.tensors);
  mpi::broadcast(file.metadata);
  mpi::broadcast(file.checksum);
  io::add_path_context(path, [&] {
    const auto version = file.metadata.find(io::checkpoint_key);
    require(version != file.metadata.end(), "this is not a checkpoint. If it holds only weights, read it with load()");
    require(file.checksum, "the file is damaged: it has no checksum");
    require(version->second == "1" || version->second == "2",
            "the checkpoint's format is version {}, and this luge reads versions 1 to {}", version->second,
            format_version);
    checkpoint.state = TrainingState::from_state_dict(file.tensors, std::stoi(version->second));
  });
  checkpoint.tensors = std::move(file.tensors);
  for (const auto& [key, value] : file.metadata) {
    if (key.starts_with(same_prefix)) checkpoint.settings[key.substr(same_prefix.size())] = value;
    if (key.starts_with(stage_prefix)) checkpoint.state.stage_settings[key.substr(stage_prefix.size())] = value;
  }
  return checkpoint;
}

void Impl::restore(Checkpoint checkpoint, Comparison comparison, const std::string& known_differences) {
  const StateDict& tensors = checkpoint.tensors;
  Description& saved = checkpoint.settings;
  const bool is_explicit = comparison == Comparison::explicit_load;
  io::add_path_context(checkpoint.path, [&] {
    const RandomState random{static_cast<std::uint64_t>(get_scalar<Index>(tensors, "random.seed")),
                             static_cast<std::uint64_t>(get_scalar<Index>(tensors, "random.draws"))};
    refresh_parameters();
    Description current = describe_run(*this);
    if (is_explicit || !saved.contains("loss")) saved["loss"] = current["loss"];  // version 1 has none
    std::set<std::string> restored_settings;
    for (const auto& [name, value] : describe_mutable_settings()) {
      const std::string key = name + start_suffix;
      const auto found = saved.find(key);
      if (found != saved.end() && found->second == value) current[key] = value;  // set after construction
      // The program keeps the settings that version 1 lacks, and those that it has changed for an explicit load.
      const bool is_optional = name == optimizer_options_key || name == module_modes_key;
      if (is_optional && (found == saved.end() || (is_explicit && found->second != current[key]))) {
        saved[key] = current[key];
      } else {
        restored_settings.insert(name);
      }
      checkpoint.state.initial_settings[name] = saved[key];
    }
    const std::string differences =
        list_differences(saved, current) +
        list_differences(describe_tensors(filter_by_prefix(tensors, "model.")), describe_tensors(model.state_dict())) +
        (comparison == Comparison::skipped_stage ? "" : list_callback_differences(*this, tensors)) + known_differences;
    require(differences.empty(), "the checkpoint is incompatible with this run:{}{}", differences,
            is_explicit ? ""
                        : "\nChoose another path for a new run. To continue this one with another loss, schedule, "
                          "clipping or data set, call load_checkpoint before fit");

    const bool restores_modes = restored_settings.contains(module_modes_key);
    if (restores_modes) decode_texts(lookup(tensors, "options.evaluating_modules"));  // throws before any change
    const Index saved_batch_size = restores_modes ? get_count(tensors, "options.evaluation_batch_size") : 0;
    load_components(
        *this, tensors,
        restored_settings.contains(optimizer_options_key) ? read_optimizer_options(tensors) : optimizer->options());
    if (restores_modes) restore_module_modes(model, tensors);
    if (saved_batch_size > 0 && !evaluation_batch_size) evaluation_batch_size = saved_batch_size;
    std::set<std::string> frozen;
    for (const auto& [name, value] : filter_by_prefix(tensors, "frozen.")) frozen.insert(name);
    for (const auto& [name, value] : parameters) value.set_requires_grad(!frozen.contains(name));
    state = std::move(checkpoint.state);
    set_random_state(random);
  });
  resumed_from_step = state.progress.step - 1;
  owned_checkpoints[make_canonical(checkpoint.path)] = make_owned_checkpoint(state, checkpoint.checksum);
  is_behind_checkpoint = false;
  skipped_stage.reset();
  pending_callback.reset();
  weights_hash.reset();
}

void Trainer::load_checkpoint(const Path& path) {
  require(impl_->fit_options == nullptr, "load_checkpoint: cannot be called during fit");
  mpi::run_collective("restore a checkpoint", [&] {
    impl_->restore(read_checkpoint(path), Impl::Comparison::explicit_load, "");
    // The program may have changed the schedule deliberately, so the new one becomes the run's.
    ScheduleSamples& samples = impl_->state.schedule_samples;
    if (!samples.list_differences(*impl_->schedule).empty()) samples = {};
    impl_->set_phase(*this, Phase::evaluation);
    impl_->update_weights_hash();
  });
}

}  // namespace luge

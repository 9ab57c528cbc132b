// Serialization of TrainingState. docs/checkpoints.md lists them.
#include "train/training_state.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <ranges>

#include <luge/data/loader.hpp>

#include "train/history_columns.hpp"
#include "train/state_dict.hpp"

namespace luge {
namespace {

// Calls `visit(name, field)` for each scalar field.
void for_each_scalar_field(auto& state, const auto& visit) {
  visit("next_step", state.progress.step);
  visit("epochs", state.progress.epoch);
  visit("shuffle_key", state.shuffle_stream.key);
  visit("last_lr", state.last_lr);
  visit("evaluating", state.phase);
  visit("dataset_size", state.dataset_size);
  visit("batch_size", state.batch_size);
  visit("is_default_batch_size", state.is_default_batch_size);
  visit("step_size", state.step_size);
  visit("forward_batch_size", state.forward_batch_size);
  visit("extension_count", state.extension_count);
  visit("weights_changed_epoch", state.weights_changed_epoch);
  visit("changed_weights_hash", state.changed_weights_hash);
  visit("epoch.is_complete", state.epoch.is_complete);
  visit("epoch.stop_requested", state.epoch.stop_requested);
  visit("epoch.samples", state.epoch.sample_count);
  visit("epoch.batch_size", state.epoch.batch_size);
  visit("epoch.steps", state.epoch.step_count);
  visit("epoch.skipped", state.epoch.skipped_count);
  visit("epoch.loss_total", state.epoch.loss.total);
  visit("epoch.loss_weight", state.epoch.loss.weight);
  visit("epoch.seconds", state.epoch.seconds);
}

template <class Field>
using Stored = std::conditional_t<std::floating_point<Field>, double, Index>;

// Each column is a list of (epoch, value), since a score may be missing from some epochs.
StateDict encode_history(const History& history) {
  StateDict tensors;
  for (const std::string& column : list_columns(history)) {
    if (column == "epoch") continue;
    std::vector<double> pairs;
    for (const EpochRecord& record : history) {
      if (const auto value = find_column_value(record, column))
        pairs.insert(pairs.end(), {static_cast<double>(record.epoch), *value});
    }
    tensors.push_back({column, tensor({pairs.size() / 2, 2}, pairs)});
  }
  return tensors;
}

History decode_history(const StateDict& tensors, Index epochs) {
  require(lookup(tensors, "loss").shape() == Shape{epochs, 2}, "the history does not have {} epochs", epochs);
  History history(epochs);
  for (const auto& [column, table] : tensors) {
    const std::vector<double> pairs = table.to_vector<double>();
    for (std::size_t i = 0; i + 1 < pairs.size(); i += 2) {
      require(pairs[i] >= 1 && pairs[i] <= static_cast<double>(epochs), "the history has the invalid epoch {}",
              pairs[i]);
      const auto epoch = static_cast<Index>(pairs[i]);
      history[epoch - 1].epoch = epoch;
      history[epoch - 1].scores[column] = pairs[i + 1];
    }
  }
  for (EpochRecord& record : history) {
    const auto extract_field = [&](const char* field) {
      const auto found = record.scores.extract(field);
      require(!found.empty(), "an epoch of the history has no \"{}\"", field);
      return found.mapped();
    };
    record.step = std::llround(extract_field("step"));
    require(is_count(record.step), "the history has the invalid step {}", record.step);
    record.loss = extract_field("loss");
    record.lr = extract_field("lr");
    record.seconds = extract_field("seconds");
  }
  return history;
}

constexpr std::size_t fingerprint_length = sizeof(DataFingerprint) / sizeof(double);
using FingerprintRow = std::array<double, fingerprint_length>;

StateDict save_tables(const TrainingState& state) {
  const std::vector<ScheduleSample>& samples = state.schedule_samples.samples;
  StateDict tensors{
      make_table("stages", state.stages,
                 [](const auto& stage) { return std::array{stage.first, stage.second.last_step}; }),
      make_table("stage_data", state.stages,
                 [](const auto& stage) { return std::bit_cast<FingerprintRow>(stage.second.data); }),
      make_table("stage_checksums", state.stage_checksums,
                 [](const auto& pair) { return std::array{pair.first, pair.second}; }),
      make_table("schedule_progress", samples,
                 [](const ScheduleSample& sample) {
                   const auto& [step, epoch, total_steps, total_epochs] = sample.progress;
                   return std::array{step, epoch, total_steps.value_or(0), total_epochs.value_or(0)};
                 }),
      make_table("schedule_factors", samples, [](const ScheduleSample& sample) { return std::array{sample.factor}; }),
      {"class_names", encode_texts(state.class_names)}};
  for (const auto& [prefix, source] : state.data_sources) {
    tensors.push_back(make_table("data." + prefix, std::span(&source.fingerprint, 1),
                                 [](const DataFingerprint& data) { return std::bit_cast<FingerprintRow>(data); }));
    tensors.push_back(make_scalar_entry("data_changed_epoch." + prefix, source.changed_epoch));
  }
  return tensors;
}

void load_tables(TrainingState& state, const StateDict& tensors) {
  const auto read_fingerprints = [&](const std::string& name, std::size_t count) {
    const auto rows = read_rows<double, fingerprint_length>(tensors, name);
    require(rows.size() == count, "\"{}\" has {} rows, expected {}", name, rows.size(), count);
    return rows;
  };
  const auto stages = read_rows<Index, 2>(tensors, "stages");
  for (const auto& [stage, data] : std::views::zip(stages, read_fingerprints("stage_data", stages.size())))
    state.stages[stage[0]] = {stage[1], std::bit_cast<DataFingerprint>(data)};
  for (const auto& [last_step, checksum] : read_rows<Index, 2>(tensors, "stage_checksums"))
    state.stage_checksums[last_step] = checksum;
  for (const auto& [row, factor] : std::views::zip(read_rows<Index, 4>(tensors, "schedule_progress"),
                                                   read_rows<double, 1>(tensors, "schedule_factors"))) {
    require(std::ranges::all_of(row, is_count), "\"schedule_progress\" has a number that is not a count");
    const auto decode_total = [](Index total) { return total > 0 ? std::optional(total) : std::nullopt; };
    state.schedule_samples.samples.push_back({{row[0], row[1], decode_total(row[2]), decode_total(row[3])}, factor[0]});
  }
  state.class_names = decode_texts(lookup(tensors, "class_names"));
  for (const auto& [prefix, table] : filter_by_prefix(tensors, "data.")) {
    state.data_sources[prefix] = {std::bit_cast<DataFingerprint>(read_fingerprints("data." + prefix, 1)[0]),
                                  get_count(tensors, "data_changed_epoch." + prefix)};
  }
}

void migrate_from_version_1(TrainingState& state, const StateDict& tensors) {
  // It lists only the stages that `stop` ended, so any epoch may have ended one.
  for (const EpochRecord& record : state.history) state.stages[record.epoch] = {record.step};
  for (const auto& [epochs, last_step] : read_rows<Index, 2>(tensors, "run.stops")) state.stages[epochs] = {last_step};
  const Index sample_count = state.dataset_size;
  state.data_sources[""].fingerprint.sample_count = static_cast<double>(sample_count);
  state.batch_size = sample_count < 2000 ? sample_count : data::default_batch_size(sample_count);
  state.is_default_batch_size = true;
}

}  // namespace

std::optional<Index> TrainingState::count_last_epoch_steps() const {
  if (history.empty()) return std::nullopt;
  return std::max<Index>(history.back().step - (history.size() > 1 ? history.end()[-2].step : 0), 1);
}

StateDict TrainingState::state_dict() const {
  StateDict tensors;
  for_each_scalar_field(*this, [&]<class Field>(const char* name, const Field& field) {
    tensors.push_back(make_scalar_entry(fmt::format("run.{}", name), static_cast<Stored<Field>>(field)));
  });
  append_with_prefix(tensors, "run.", save_tables(*this));
  append_with_prefix(tensors, "history.", encode_history(history));
  return tensors;
}

TrainingState TrainingState::from_state_dict(StateDict tensors, int format_version) {
  TrainingState state;
  // `lookup` returns the first match, so these are defaults for the keys that version 1 lacks.
  if (format_version == 1) append_with_prefix(tensors, "run.", filter_by_prefix(state.state_dict(), "run."));
  for_each_scalar_field(state, [&]<class Field>(const char* name, Field& field) {
    const std::string key = fmt::format("run.{}", name);
    if constexpr (std::same_as<Field, Index>) {
      field = get_count(tensors, key);
    } else {
      field = static_cast<Field>(get_scalar<Stored<Field>>(tensors, key));
    }
  });
  const EpochState& epoch = state.epoch;
  require(epoch.step_count <= ceil_div(epoch.sample_count, std::max<Index>(epoch.batch_size, 1)),
          "the unfinished epoch has {} steps for {} samples", epoch.step_count, epoch.sample_count);
  load_tables(state, filter_by_prefix(tensors, "run."));
  state.history = decode_history(filter_by_prefix(tensors, "history."), state.progress.epoch);
  if (format_version == 1) migrate_from_version_1(state, tensors);
  return state;
}

}  // namespace luge

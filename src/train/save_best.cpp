#include <charconv>

#include <luge/train/callbacks.hpp>

#include "io/guarded_write.hpp"
#include "mpi/collectives.hpp"
#include "train/state_dict.hpp"
#include "train/trainer_impl.hpp"

namespace luge::callbacks {
namespace {

constexpr const char* origin_key = "luge_origin";
constexpr Index unrecorded_checksum = -2;  // in a checkpoint of format version 1

// The start of the file's origin, which ends with the epoch.
std::string describe_run(const Trainer& trainer, const Path& path) {
  const Path& checkpoint_path = trainer.fit_options()->checkpoint.path;
  const Path relative_path =
      checkpoint_path.empty() ? Path{} : relative(absolute(checkpoint_path), absolute(path).parent_path());
  return fmt::format("{:?} {:016x} ", relative_path.string(), get_impl(trainer).state.shuffle_stream.key);
}

// Whether this run wrote the file after its checkpoint, and was then killed.
bool is_newer_than_checkpoint(const Trainer& trainer, const Path& path) {
  const std::string origin = io::read_metadata(path)[origin_key], prefix = describe_run(trainer, path);
  if (!trainer.resumed_from_step() || !origin.starts_with(prefix)) return false;
  Index epoch = 0;
  std::from_chars(origin.data() + prefix.size(), origin.data() + origin.size(), epoch);
  return epoch > trainer.progress().epoch;
}

}  // namespace

void SaveBest::require_ownership() const {
  const std::optional<Index> checksum = io::read_checksum(path_);
  require(!checksum || checksum == checksum_,
          "{}: SaveBest would replace another run's file. Remove it, or choose another path", path_.string());
}

void SaveBest::write_pending_weights(const Trainer& trainer) {
  if (pending_weights_.empty()) return;
  if (mpi::rank() == 0) {
    const std::string origin = describe_run(trainer, path_) + std::to_string(watch_.best_epoch());
    std::optional<Index> checksum;
    io::write_weights(pending_weights_, path_, {{origin_key, origin}}, [&](const Path& temporary_path) {
      require_ownership();
      checksum = io::read_checksum(temporary_path);
    });
    recorded_checksum_ = *(checksum_ = checksum);
  }
  pending_weights_.clear();
}

// The code between stages may read the file, so a restarted program must find the version with which each stage ended.
void SaveBest::select_stage_file(const Trainer& trainer) {
  const Trainer::Impl& impl = get_impl(trainer);
  const Path& checkpoint_path = impl.fit_options->checkpoint.path;
  if (checkpoint_path.empty()) return;
  const std::optional<Index> checksum = io::read_checksum(path_);
  const std::string run = describe_run(trainer, path_);
  if (!checksum || !io::read_metadata(path_)[origin_key].starts_with(run)) return;

  const std::size_t name_hash = std::hash<std::string>{}(run + path_.filename().string());
  const auto get_kept_path = [&](const auto& version) {
    return get_stage_directory(checkpoint_path) / fmt::format("best-{:x}-{}.safetensors", name_hash, version);
  };
  const Path latest_path = get_kept_path("latest"), recorded_path = get_kept_path(recorded_checksum_);
  const bool is_earlier_version = exists(latest_path) && exists(get_kept_path(*checksum));
  const bool is_finished = impl.state.has_finished(impl.fit_options->epochs);
  if (is_finished && !impl.skipped_stage && (impl.is_behind_checkpoint || exists(recorded_path))) {
    if (checksum == recorded_checksum_ || !exists(recorded_path)) return;
    if (!is_earlier_version) keep_file(path_, latest_path);
    io::write_file(path_, io::read_file(recorded_path));
    return;
  }
  if (is_earlier_version) io::write_file(path_, io::read_file(latest_path));
  remove(latest_path);
  const auto owned = impl.owned_checkpoints.find(impl.fit_checkpoint_path);
  const bool begins_stage = owned != impl.owned_checkpoints.end() && owned->second.ends_stage && !is_finished;
  if (begins_stage && io::read_checksum(path_) == recorded_checksum_ && can_keep_stage(impl.state, checkpoint_path))
    keep_file(path_, recorded_path);
}

void SaveBest::on_fit_begin(Trainer& trainer) {
  const bool has_work =
      !get_impl(trainer).state.has_finished(trainer.fit_options()->epochs) || !pending_weights_.empty();
  bool is_missing = false;
  mpi::run_on_root("open SaveBest's file", [&] {
    select_stage_file(trainer);
    if (!has_work) return;
    io::make_folder(path_.parent_path());
    const std::optional<Index> checksum = io::read_checksum(path_);
    if (checksum == recorded_checksum_ || is_newer_than_checkpoint(trainer, path_) ||
        (recorded_checksum_ == unrecorded_checksum && io::read_metadata(path_).contains(origin_key)))
      recorded_checksum_ = *(checksum_ = checksum);
    require_ownership();
    is_missing = !checksum && pending_weights_.empty();
  });
  mpi::broadcast(is_missing);
  if (is_missing) watch_.reset();  // the best epoch's weights are lost, so the next epoch's are the best that remain
  write_pending_weights(trainer);
}

void SaveBest::on_epoch(Trainer& trainer, const EpochRecord& record) {
  if (watch_.observe(trainer, record)) pending_weights_ = trainer.model().state_dict();
  try {
    write_pending_weights(trainer);
  } catch (...) {
    // The next fit retries, and the model may change before that.
    pending_weights_ = clone_state_dict(pending_weights_);
    throw;
  }
}

void SaveBest::on_fit_end(Trainer& /*trainer*/) { watch_.require_finite_score(); }

StateDict SaveBest::state_dict() const {
  StateDict state = watch_.state_dict();
  state.push_back(make_scalar_entry("checksum", recorded_checksum_));
  append_with_prefix(state, "pending.", pending_weights_);
  return state;
}

void SaveBest::load_state_dict(const StateDict& state) {
  watch_.load_state_dict(state);
  recorded_checksum_ = find_entry(state, "checksum") ? get_scalar<Index>(state, "checksum") : unrecorded_checksum;
  pending_weights_ = filter_by_prefix(state, "pending.");
}

}  // namespace luge::callbacks

// An event file is a list of records. Each is a length, its checksum, an Event message, and the message's checksum.
#ifdef LUGE_HAS_TENSORBOARD
#include <protozero/pbf_writer.hpp>
#endif
#include <unistd.h>

#include <bit>
#include <chrono>

#include <luge/core/settings.hpp>
#include <luge/mpi/world.hpp>
#include <luge/train/reports.hpp>

#include "train/history_columns.hpp"
#include "train/trainer_impl.hpp"

namespace luge::callbacks {
namespace {

std::chrono::microseconds get_wall_time() {
  return std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::system_clock::now().time_since_epoch());
}

#ifdef LUGE_HAS_TENSORBOARD

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
enum Field : protozero::pbf_tag_type {
  event_wall_time = 1,
  event_step = 2,
  event_file_version = 3,
  event_summary = 5,
  event_session_log = 7,
  session_log_status = 1,
  summary_value = 1,
  value_tag = 1,
  value_simple_value = 2,
};
constexpr int status_start = 1;

template <class Number>
std::string to_bytes(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

// CRC-32C, which zlib lacks, rotated and offset as the format requires.
std::string append_checksum(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<std::uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc % 2 * 0x82F63B78U);
  }
  return bytes + to_bytes(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::string make_record(Index step, const auto& write_fields) {
  std::string message;
  protozero::pbf_writer event(message);
  event.add_double(event_wall_time, std::chrono::duration<double>(get_wall_time()).count());
  event.add_int64(event_step, step);
  write_fields(event);
  return append_checksum(to_bytes<std::uint64_t>(message.size())) + append_checksum(message);
}

std::string make_version_record() {
  return make_record(0, [](auto& event) { event.add_string(event_file_version, "brain.Event:2"); });
}

// Makes the reader discard the events of earlier records from this step on.
std::string make_purge_record(Index step) {
  return make_record(step, [](auto& event) {
    protozero::pbf_writer(event, event_session_log).add_enum(session_log_status, status_start);
  });
}

std::string make_scalars_record(const Scores& values, Index step) {
  return make_record(step, [&](auto& event) {
    protozero::pbf_writer summary(event, event_summary);
    for (const auto& [tag, number] : values) {
      protozero::pbf_writer value(summary, summary_value);
      value.add_string(value_tag, tag);
      value.add_float(value_simple_value, static_cast<float>(number));
    }
  });
}

constexpr bool has_protozero = true;
#else
std::string make_version_record() { return {}; }
std::string make_purge_record(Index /*step*/) { return {}; }
std::string make_scalars_record(const Scores& /*values*/, Index /*step*/) { return {}; }
constexpr bool has_protozero = false;
#endif

}  // namespace

bool TensorBoard::available() { return has_protozero; }

TensorBoard::TensorBoard(Path log_directory, TensorBoardOptions options)
    : log_directory_(std::move(log_directory)), options_(options) {
  require(available(),
          "TensorBoard: luge was built without protozero. Install it, and configure with -Dtensorboard=enabled");
  CheckSettings("TensorBoard").positive("every_steps", options.every_steps.value_or(1));
}

void TensorBoard::log_scalars(const Scores& values, Index step) {
  if (mpi::rank() > 0) return;
  if (purge_step_) pending_records_ += make_purge_record(*std::exchange(purge_step_, std::nullopt));
  pending_records_ += make_scalars_record(values, step);
  flush_records();
}

// A reader stops at a partial record, so after a failure the records go to a new file.
void TensorBoard::flush_records() {
  if (pending_records_.empty()) return;
  Path path = std::exchange(event_file_, {});
  const bool is_new = path.empty();
  if (is_new) {
    io::make_folder(log_directory_);
    // TensorBoard reads the files in the order of their names.
    const auto time = get_wall_time().count();
    path =
        log_directory_ / fmt::format("events.out.tfevents.{}.{:06}.{}", time / 1'000'000, time % 1'000'000, getpid());
  }
  io::append_file(path, is_new ? make_version_record() + pending_records_ : pending_records_);
  pending_records_.clear();
  event_file_ = path;
}

void TensorBoard::scalar(std::string_view tag, double value, Index step) {
  check_score_name(tag);
  log_scalars({{std::string(tag), value}}, step);
}

void TensorBoard::on_fit_begin(Trainer& trainer) {
  if (mpi::rank() == 0) io::make_folder(log_directory_);
  flush_records();
  event_file_.clear();
  // Only a run that repeats steps discards anything.
  const bool repeats_steps = trainer.resumed_from_step() || trainer.fit_options()->checkpoint.resume;
  purge_step_.reset();
  if (repeats_steps && !get_impl(trainer).state.has_finished(trainer.fit_options()->epochs))
    purge_step_ = trainer.progress().step;
}

void TensorBoard::on_step(Trainer& trainer, const StepRecord& record) {
  if (!trainer.fit_options() && trainer.resumed_from_step() == record.step - 1) purge_step_ = record.step;
  if (options_.every_steps && record.step % *options_.every_steps == 0)
    log_scalars({{"step/loss", record.loss}, {"step/lr", record.lr}}, record.step);
}

void TensorBoard::on_epoch(Trainer& /*trainer*/, const EpochRecord& record) {
  Scores values;
  for (const std::string& column : list_columns({&record, 1})) {
    if (column != "step") values[column] = record.at(column);
  }
  log_scalars(values, record.step);
}

}  // namespace luge::callbacks

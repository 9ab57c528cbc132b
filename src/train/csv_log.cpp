#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include <luge/io/table.hpp>
#include <luge/mpi/world.hpp>
#include <luge/train/reports.hpp>

#include "io/guarded_write.hpp"
#include "train/history_columns.hpp"
#include "train/trainer_impl.hpp"

namespace luge {
namespace {

std::string format_line(const std::vector<std::string>& columns, const auto& format_cell) {
  std::vector<std::string> cells(columns.size());
  std::ranges::transform(columns, cells.begin(), format_cell);
  return fmt::format("{}\n", fmt::join(cells, ","));
}

std::string format_row(const std::vector<std::string>& columns, const EpochRecord& record) {
  return format_line(columns, [&](const std::string& column) {
    const std::optional<double> value = find_column_value(record, column);
    return value ? fmt::format("{}", *value) : "";
  });
}

std::string format_csv(const History& history) {
  const std::vector<std::string> columns = list_columns(history);
  std::string text = format_line(columns, io::csv_cell);
  for (const EpochRecord& record : history) text += format_row(columns, record);
  return text;
}

// Every row has its time in seconds, so the end of a log identifies it.
constexpr Index checksum_byte_count = 4096;

// Whether the log is this run's, although it may have epochs that the history lacks, or a partial row.
bool matches_history(const Trainer& trainer, const Path& path) {
  if (std::error_code ignored; !exists(path, ignored)) return false;
  const std::string text = io::read_file(path);
  // A run that branches to a new checkpoint path must not truncate the log of the run that it branched from.
  const Trainer::Impl& impl = get_impl(trainer);
  const bool is_branch =
      !impl.fit_options->checkpoint.path.empty() && !impl.owned_checkpoints.contains(impl.fit_checkpoint_path);
  if (is_branch && std::ranges::count(text, '\n') > std::ssize(trainer.history()) + 1) return false;
  if (trainer.history().empty()) return trainer.resumed_from_step() && text.starts_with("epoch,step,loss,");
  std::string first_row = format_row({field_names.begin(), field_names.end()}, trainer.history().front());
  first_row.pop_back();  // scores may follow
  return text.substr(text.find('\n') + 1).starts_with(first_row);
}

}  // namespace

void write_csv(const History& history, const Path& path) {
  if (mpi::rank() == 0) io::write_file(path, format_csv(history));
}

namespace callbacks {

void CsvLog::require_ownership() const {
  const std::optional<Index> checksum = io::read_checksum(path_, checksum_byte_count);
  require(!checksum || checksum == checksum_ || is_empty(path_),
          "{}: CsvLog would replace another run's file. Remove it, or choose another path", path_.string());
}

void CsvLog::rewrite_file(const History& history) {
  last_row_.clear();
  const std::string text = format_csv(history);
  const std::string_view chunk = text;
  std::optional<Index> checksum;
  io::write_file(path_, {&chunk, 1}, [&](const Path& temporary_path) {
    require_ownership();
    checksum = io::read_checksum(temporary_path, checksum_byte_count);
  });
  checksum_ = checksum;
  columns_ = list_columns(history);
  last_row_ = format_row(columns_, history.back());
}

void CsvLog::on_fit_begin(Trainer& trainer) {
  if (mpi::rank() > 0 || get_impl(trainer).is_behind_checkpoint) return;
  io::make_folder(path_.parent_path());
  const std::optional<Index> checksum = io::read_checksum(path_, checksum_byte_count);
  const History& history = trainer.history();
  if (checksum && checksum == checksum_ && !history.empty() && last_row_ == format_row(columns_, history.back()))
    return;
  if (matches_history(trainer, path_)) checksum_ = checksum;
  require_ownership();
  last_row_.clear();
  if (!history.empty()) rewrite_file(history);
}

void CsvLog::on_epoch(Trainer& trainer, const EpochRecord& record) {
  if (mpi::rank() > 0) return;
  const std::string new_row = format_row(columns_, record);
  if (new_row == last_row_) return;  // `on_fit_begin` has written the epoch that another callback failed in
  const auto is_in_file = [&](const std::string& column) { return std::ranges::contains(columns_, column); };
  if (last_row_.empty() || !std::ranges::all_of(list_columns({&record, 1}), is_in_file) || !exists(path_))
    return rewrite_file(trainer.history());
  last_row_.clear();
  io::run_with_write_lock(path_, [&] {
    require_ownership();
    try {
      io::append_file(path_, new_row);
    } catch (const Error&) {
      checksum_ = io::read_checksum(path_, checksum_byte_count);  // a partial row is this run's too
      throw;
    }
    checksum_ = io::read_checksum(path_, checksum_byte_count);
  });
  last_row_ = new_row;
}

}  // namespace callbacks
}  // namespace luge

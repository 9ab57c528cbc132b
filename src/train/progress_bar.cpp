#include "train/progress_bar.hpp"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

namespace luge {
namespace {

constexpr double seconds_between_draws = 0.05;

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

Index get_terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

// A closed or full standard error must not end a run, so failures are ignored.
void write_to_stderr(const std::string& text) { std::fputs(text.c_str(), stderr); }

std::string format_throughput(Index sample_count, double seconds) {
  const double per_second = static_cast<double>(sample_count) / seconds;
  return per_second < 1e4 ? fmt::format("{:.0f} samples/s", per_second)
                          : fmt::format("{:.0f}k samples/s", per_second / 1e3);
}

}  // namespace

ProgressBar::ProgressBar(Index epoch, Index epoch_count, Index sample_count, Index resumed_count, bool quiet)
    : epoch_(epoch),
      epoch_count_(epoch_count),
      sample_count_(sample_count),
      resumed_count_(resumed_count),
      quiet_(quiet),
      is_interactive_(!quiet && sample_count > 0 && can_redraw()) {}

double ProgressBar::get_elapsed_seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

std::string ProgressBar::format_epoch_label() const {
  return fmt::format("epoch {:{}}/{}", epoch_, std::to_string(epoch_count_).size(), epoch_count_);
}

std::string ProgressBar::format_remaining_time() const {
  const double remaining_samples = static_cast<double>(epoch_count_ - epoch_ + 1) * static_cast<double>(sample_count_) -
                                   static_cast<double>(resumed_count_ + processed_count_);
  const Index remaining_seconds = std::llround(get_elapsed_seconds() * remaining_samples /
                                               static_cast<double>(std::max<Index>(processed_count_, 1)));
  return remaining_seconds < 3600 ? fmt::format("{}:{:02} left", remaining_seconds / 60, remaining_seconds % 60)
                                  : fmt::format("{}h{:02} left", remaining_seconds / 3600, remaining_seconds / 60 % 60);
}

void ProgressBar::advance(Index sample_count, double loss, double lr) {
  processed_count_ += sample_count;
  if (!is_interactive_) return;
  smoothed_loss_.add(loss);
  const double elapsed = get_elapsed_seconds();
  if (elapsed < next_draw_seconds_) return;
  next_draw_seconds_ = elapsed + seconds_between_draws;

  const std::string label = format_epoch_label();
  const std::string statistics = fmt::format("loss {:#.4g}  lr {:.3g}  {}  {}", smoothed_loss_.value(), lr,
                                             format_throughput(processed_count_, elapsed), format_remaining_time());
  const Index columns = get_terminal_width() - 1;  // a line that wraps cannot be redrawn
  const Index width = std::clamp<Index>(columns - std::ssize(label) - 62, 4, 30);
  const Index filled = width * (resumed_count_ + processed_count_) / sample_count_;
  const std::string line = fmt::format("{} [{:=<{}}{:<{}}] {}", label, "", filled, "", width - filled, statistics);
  write_to_stderr("\r" + line.substr(0, columns) + "\033[K");
  is_drawn_ = true;
}

void ProgressBar::erase() {
  if (std::exchange(is_drawn_, false)) write_to_stderr("\r\033[K");
}

void ProgressBar::finish(const EpochRecord& record) {
  if (quiet_) return;
  if (sample_count_ == 0) sample_count_ = processed_count_;
  std::string scores;
  for (const auto& [name, value] : record.scores) scores += fmt::format("  {} {:.4g}", name, value);
  write_to_stderr(fmt::format("{}  loss {:#.4g}{}  lr {:.3g}  {}  {}\n", format_epoch_label(), record.loss, scores,
                              record.lr, format_throughput(resumed_count_ + processed_count_, record.seconds),
                              format_remaining_time()));
}

}  // namespace luge

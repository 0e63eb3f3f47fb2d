#include "spool/core/debug/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "spool/core/parallel/ranks.h"

namespace spool {
namespace {

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

double steady_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

ProgressBar::ProgressBar(std::int64_t total, const ProgressOptions& options)
    : unit_(options.unit),
      start_(options.start),
      total_(total),
      is_silent_(options.ranks != nullptr && !options.ranks->is_root()),
      on_terminal_((options.ranks == nullptr || options.ranks->count() == 1) &&
                   isatty(STDOUT_FILENO) != 0),
      began_at_(steady_seconds()),
      shown_at_(began_at_) {
  if (total < 0 || start_ < 0) fail("a progress bar cannot go from {} to {}", start_, total);
}

ProgressBar::~ProgressBar() { erase_bar(); }

void ProgressBar::erase_bar() const {
  if (on_terminal_) std::fputs("\r\x1b[K", stdout);
}

void ProgressBar::advance(std::int64_t count, std::string_view note) {
  if (count < 0) fail("a progress bar cannot advance by {}", count);
  done_ += count;
  const double now = steady_seconds();
  if (done_ == 0 || now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;

  const auto to_do = static_cast<double>(std::max<std::int64_t>(total_ - start_ - done_, 0));
  const double share = to_do > 0 ? 1 - to_do / static_cast<double>(total_) : 1;
  const double rate = static_cast<double>(done_) / (now - began_at_);
  const long left = std::lround(to_do / rate);
  const std::string status =
      fmt::format("{:3.0f}%  {:.{}f} {}/s  {}:{:02} left  {}", 100 * share, rate, rate < 10 ? 2 : 0,
                  unit_, left / 60, left % 60, note.substr(0, note.find('\n')));
  if (!on_terminal_) return print(status);
  constexpr long width = 20;
  const std::string bar =
      fmt::format("[{:<{}}] {}", std::string(std::lround(share * width), '#'), width, status);
  erase_bar();
  // A line that wrapped could not be erased.
  fmt::print("{:.{}}", bar, terminal_columns() - 1);
  std::fflush(stdout);
}

void ProgressBar::print(std::string_view line) const {
  if (is_silent_) return;
  erase_bar();
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

}  // namespace spool

#include "support/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

namespace app {
namespace {

std::size_t terminal_columns() {
  winsize size{};
  return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(const spool::Ranks& ranks, std::int64_t start, std::int64_t total,
                   std::string unit)
    : is_silent_(!ranks.is_root()),
      start_(start),
      total_(total),
      unit_(std::move(unit)),
      on_terminal_(ranks.count() == 1 && isatty(STDOUT_FILENO) != 0) {}

Progress::~Progress() { erase_bar(); }

void Progress::erase_bar() const {
  if (on_terminal_) std::fputs("\r\x1b[K", stdout);
}

void Progress::advance(std::int64_t count, std::string_view note) {
  done_ += count;
  const double now = stopwatch_.seconds();
  if (now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;

  const double share = static_cast<double>(start_ + done_) / static_cast<double>(total_);
  const double rate = static_cast<double>(done_) / now;
  const long left = std::lround(static_cast<double>(total_ - start_ - done_) / rate);
  const std::string status = fmt::format("{:3.0f}%  {:.0f} {}/s  {}:{:02} left  {}", 100 * share,
                                         rate, unit_, left / 60, left % 60, note);
  if (!on_terminal_) return print(status);
  constexpr long width = 20;
  const std::string bar =
      fmt::format("[{:<{}}] {}", std::string(std::lround(share * width), '#'), width, status);
  erase_bar();
  // A line that wrapped could not be erased.
  fmt::print("{}", bar.substr(0, terminal_columns() - 1));
  std::fflush(stdout);
}

void Progress::print(std::string_view line) const {
  if (is_silent_) return;
  erase_bar();
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

}  // namespace app

#pragma once

#include <spool/core/parallel/ranks.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "support/stopwatch.h"

namespace app {

/// Shows how far a job is, on standard output: a bar that is redrawn on a terminal, and a plain
/// line every few seconds anywhere else, as under mpirun, whose terminal may lead to a file. Ranks
/// other than 0 show nothing.
class Progress {
 public:
  /// `unit` is what is counted, such as "images", and `start` of them were done before.
  Progress(const spool::Ranks& ranks, std::int64_t start, std::int64_t total, std::string unit);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void advance(std::int64_t count, std::string_view note);
  /// Prints a line that stays, above the bar.
  void print(std::string_view line) const;

 private:
  void erase_bar() const;

  bool is_silent_;
  std::int64_t start_;
  std::int64_t total_;
  std::string unit_;
  bool on_terminal_;
  std::int64_t done_ = 0;  // since the start
  Stopwatch stopwatch_;
  double shown_at_ = 0;
};

}  // namespace app

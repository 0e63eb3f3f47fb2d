#pragma once

// <spool/spool.h> leaves this header out, since programs have their own of this name.

#include <cstdint>
#include <string>
#include <string_view>

namespace spool {

class Ranks;

/// For `ProgressBar`.
struct ProgressOptions {
  std::string unit = "steps";    ///< what is counted
  std::int64_t start = 0;        ///< how many were done before, as in a resumed run
  const Ranks* ranks = nullptr;  ///< of a job, in which only rank 0 shows anything
};

/// Shows how far a loop is, on standard output: a bar that is redrawn on a terminal, and a plain
/// line every ten seconds anywhere else, as under mpirun, whose terminal may lead to a file.
class ProgressBar {
 public:
  explicit ProgressBar(std::int64_t total, const ProgressOptions& options = {});
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Counts that so many more are done. The first line of `note` is shown after the time left.
  void advance(std::int64_t count = 1, std::string_view note = {});
  /// Prints a line that stays, above the bar.
  void print(std::string_view line) const;

 private:
  void erase_bar() const;

  std::string unit_;
  std::int64_t start_;
  std::int64_t total_;
  bool is_silent_;
  bool on_terminal_;
  std::int64_t done_ = 0;  // since the start
  double began_at_;        // in seconds
  double shown_at_;
};

}  // namespace spool

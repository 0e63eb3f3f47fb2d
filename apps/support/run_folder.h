#pragma once

#include <spool/core/files/tensorboard.h>
#include <spool/core/parallel/checkpoint.h>

#include "support/metrics.h"
#include "support/run_flags.h"
#include "support/stopwatch.h"

namespace app {

/// The folder of a training run: its checkpoint, its metrics and its pictures.
///
/// The checkpoint is the one record that counts. It holds the metrics so far, and resuming writes
/// them out again, so lines from after it are neither lost nor doubled.
///
/// All ranks have one and call `end_step`, and only rank 0 writes.
class RunFolder {
 public:
  /// Makes the folder, so that a wrong path costs no training, and loads `state` if the flags say
  /// to resume. From here on Ctrl-C waits for `end_step`.
  RunFolder(const spool::Ranks& ranks, RunFlags flags, spool::TensorMap state);

  std::string path_of(std::string_view name) const;
  void write(std::string_view name, std::string_view text) const;

  /// Adds a line, which has a "step", to metrics.jsonl. With --tensorboard it also goes there, with
  /// histograms of the state's "model".
  void log(const Metrics& metrics);
  const std::string& metrics() const { return metrics_; }
  /// Since the run began, without the time that it was stopped for.
  double seconds() const { return earlier_seconds_ + stopwatch_.seconds(); }

  /// Saves if that is due, so call it after all else that belongs to step `step` of `steps`. After
  /// Ctrl-C it saves and throws `Interrupted`.
  void end_step(std::int64_t step, std::int64_t steps) const;

 private:
  int agreed_signal() const;
  void resume();
  void log_events(const spool::TensorBoardWriter& events, const Metrics& metrics) const;
  void set_earlier_run_aside() const;

  const spool::Ranks& ranks_;
  RunFlags flags_;
  spool::TensorMap state_;
  std::string metrics_;
  double earlier_seconds_ = 0;
  Stopwatch stopwatch_;
  std::optional<spool::TensorBoardWriter> events_;
};

}  // namespace app

#include "support/run_folder.h"

#include <fmt/format.h>
#include <spool/layers/elementwise.h>
#include <spool/layers/reduction.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>

namespace app {
namespace {

namespace fs = std::filesystem;

constexpr const char* metrics_file = "metrics.jsonl";

volatile std::sig_atomic_t stop_signal = 0;

void put(const std::string& path, std::string_view text, std::ios::openmode mode) {
  std::ofstream file(path, std::ios::binary | mode);
  file << text;
  file.close();
  if (!file) spool::fail("cannot write {}: {}", path, std::generic_category().message(errno));
}

bool is_finite(const spool::TensorMap& state) {
  spool::Tensor total = spool::zeros({});
  for (const auto& [name, tensor] : state) {
    if (is_floating(tensor.dtype())) total = total + sum(tensor * 0).to(total.device());
  }
  return total.item() == 0;
}

}  // namespace

RunFolder::RunFolder(const spool::Ranks& ranks, RunFlags flags, spool::TensorMap state)
    : ranks_(ranks), flags_(std::move(flags)), state_(std::move(state)) {
  for (const int signal : {SIGINT, SIGTERM})
    std::signal(signal, [](int number) { stop_signal = number; });
  std::signal(SIGXFSZ, SIG_IGN);  // so that a limit on files is an error, as a full disk is
  if (!ranks.is_root()) {
    if (flags_.resume && exists(flags_.checkpoint())) resume();
    return;
  }
  std::error_code error;
  fs::create_directories(flags_.out, error);
  if (error) spool::fail("cannot make the folder '{}': {}", flags_.out, error.message());

  if (exists(flags_.checkpoint())) {
    flags_.resume ? resume() : set_earlier_run_aside();
  } else if (flags_.resume) {
    fmt::print("{} has no checkpoint yet, so this starts from the beginning\n", flags_.out);
  }
  std::fflush(stdout);
  write(metrics_file, metrics_);
  // Events from after the checkpoint's last line are dropped, and so are those of an earlier run.
  if (flags_.tensorboard)
    events_.emplace(path_of("tensorboard"), spool::TensorBoardOptions{last_step_of(metrics_) + 1});
}

void RunFolder::resume() {
  spool::Metadata notes = spool::load_checkpoint(ranks_, flags_.checkpoint(), state_);
  metrics_ = notes["metrics"];
  earlier_seconds_ = std::strtod(notes["seconds"].c_str(), nullptr);
  if (ranks_.is_root()) fmt::print("Resuming from {}\n", flags_.checkpoint().string());
}

// Forgetting --resume should not cost a run, and a later --resume must not find the wrong one.
void RunFolder::set_earlier_run_aside() const {
  std::string kept;
  for (int n = 1; kept.empty() || fs::exists(kept); ++n)
    kept = path_of(fmt::format("earlier-{}.safetensors", n));
  fs::rename(flags_.checkpoint(), kept);
  fmt::print("Starting afresh; the checkpoint that was here is now {}\n", kept);
}

std::string RunFolder::path_of(std::string_view name) const { return fs::path(flags_.out) / name; }

void RunFolder::write(std::string_view name, std::string_view text) const {
  if (ranks_.is_root()) put(path_of(name), text, std::ios::trunc);
}

void RunFolder::log(const Metrics& metrics) {
  const std::string line = to_line(metrics);
  if (ranks_.is_root()) put(path_of(metrics_file), line, std::ios::app);
  metrics_ += line;
  if (events_) log_events(*events_, metrics);
}

void RunFolder::log_events(const spool::TensorBoardWriter& events, const Metrics& metrics) const {
  const std::int64_t step = std::ranges::find(metrics, "step", &Metric::name)->value.integer();
  for (const auto& [name, value, key] : metrics) {
    if (name != "step")
      events.add_scalar(key.empty() ? name : fmt::format("{}/{}", name, key), value.real(), step);
  }
  for (const auto& [name, tensor] : state_) {
    if (name.starts_with("model.") && is_floating(tensor.dtype()) && tensor.count() > 1)
      events.add_histogram(name, tensor, step);
  }
}

// A signal reaches the ranks at different steps, or only one of them.
int RunFolder::agreed_signal() const {
  const int own = stop_signal;
  if (ranks_.count() == 1) return own;
  std::array<std::int64_t, 2> counts = {own == SIGINT, own == SIGTERM};
  ranks_.sum(spool::borrow(std::span(counts), {2})).copy_to(std::span(counts));
  if (counts[0] > 0) return SIGINT;
  return counts[1] > 0 ? SIGTERM : 0;
}

void RunFolder::end_step(std::int64_t step, std::int64_t steps) const {
  const int signal = step < steps ? agreed_signal() : 0;
  if (signal == 0 && step < steps && step % flags_.save_every != 0) return;
  if (!is_finite(state_))
    spool::fail("at step {} the run is not finite, so the last checkpoint stays as it is", step);
  spool::Metadata notes = flags_.definition;
  notes["metrics"] = metrics_;
  notes["seconds"] = fmt::to_string(seconds());
  spool::save_checkpoint(ranks_, flags_.checkpoint(), state_, notes);
  if (signal == 0) return;
  const std::string message = fmt::format("stopped and saved at step {}; --resume goes on", step);
  throw Interrupted(ranks_.is_root() ? message : "", signal);
}

}  // namespace app

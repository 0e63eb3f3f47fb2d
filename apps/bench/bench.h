#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/runtime_flags.h"

namespace bench {

enum class Execution : std::uint8_t { eager, replayed };

struct Options {
  std::string inputs;  ///< a folder of <workload>.safetensors, or empty
  double seconds = 2;
  int least_steps = 5;                ///< to time, however short `seconds` is
  std::optional<std::int64_t> batch;  ///< of the workloads for GPUs, in place of their own
  bool rehearses = false;
};

/// The workloads that run when none is named.
std::vector<std::string> workload_names();
/// Those that are too large for that.
std::vector<std::string> gpu_workload_names();

/// Checks and times one training step, or call of `policy`, and prints a line of JSON.
void run_workload(const std::string& name, Execution execution, const Options& options);

/// Times a replayed training step on one thread, and then part by part as `flags` would have
/// threads share it. It prints a line of JSON.
void run_rehearsal(const std::string& name, const app::RuntimeFlags& flags, const Options& options);

/// The products, convolutions and attentions of the sweep, each in each of its forms.
std::vector<std::string> shape_names();
/// Whether `name` begins like one of those. Its sizes may be any.
bool is_shape_name(std::string_view name);
/// Times the call that `name` describes, and prints a line of JSON.
void run_shape(const std::string& name, const Options& options);

/// Times memory-bound layers beside a plain copy, and prints a line of JSON for each direction.
void run_bandwidth(const Options& options);

/// Prints the time and memory of the copy task's eager step at two lengths, a line of JSON for
/// each.
void run_lengths(const Options& options);

/// Plans ever longer bodies, up to some 100,000 calls, and prints a line of JSON for each.
void run_planning();

/// Trains a ReLU network under Adam for so long that moments decay past the normal numbers, and
/// prints a line of JSON that compares its last steps with its first.
void run_long_training(Execution execution);

/// Times layers on denormal inputs beside normal ones, a line of JSON for each.
void run_denormals(const Options& options);

/// Times loops that write or read a tensor row by row at two lengths, a line of JSON for each.
void run_row_loops(const Options& options);

/// Under mpirun, compares the throughput of all ranks on cnn with that of one, in lines of JSON.
void run_ranks(const app::RuntimeFlags& flags, const Options& options);

}  // namespace bench

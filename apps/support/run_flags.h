#pragma once

#include <spool/core/replay/replay.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

namespace app {

/// Where a training run is kept, and whether it goes on from there.
struct RunFlags {
  std::string out;
  std::int64_t save_every = 500;
  bool resume = false;
  bool replay = true;
  bool tensorboard = false;
  /// The flags that define the run, such as "--seed", with their values.
  std::map<std::string, std::string> definition{};

  spool::ReplayOptions replay_options() const {
    return {.mode = replay ? spool::ReplayMode::on : spool::ReplayMode::off};
  }
  std::filesystem::path checkpoint() const {
    return std::filesystem::path(out) / "checkpoint.safetensors";
  }
};

/// Ends a program that has saved its run because of this signal. Only rank 0 has a message.
struct Interrupted : std::runtime_error {
  Interrupted(const std::string& message, int number) : runtime_error(message), signal(number) {}
  int signal;
};

}  // namespace app

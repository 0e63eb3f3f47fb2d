#pragma once

#include <spool/core/parallel/ranks.h>

#include <string>

namespace app {

struct RuntimeFlags {
  std::uint64_t seed = 0;
  int threads = 0;
  std::string device = "cpu";
};

/// The runtime that the flags ask for, which is the current one while this lives.
class FlaggedRuntime {
 public:
  explicit FlaggedRuntime(const RuntimeFlags& flags) : runtime_(options(flags)), scope_(runtime_) {}
  /// With this rank's share of the cores, and its device.
  FlaggedRuntime(const RuntimeFlags& flags, const spool::Ranks& ranks)
      : runtime_(ranks.runtime_options(options(flags))), scope_(runtime_) {}

 private:
  static spool::RuntimeOptions options(const RuntimeFlags& flags) {
    return {.device = flags.device, .seed = flags.seed, .threads = flags.threads};
  }

  spool::Runtime runtime_;
  spool::RuntimeScope scope_;
};

}  // namespace app

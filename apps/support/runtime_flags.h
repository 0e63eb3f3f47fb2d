#pragma once

#include <spool/core/runtime/runtime.h>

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
  explicit FlaggedRuntime(const RuntimeFlags& flags)
      : runtime_({.device = flags.device, .seed = flags.seed, .threads = flags.threads}),
        scope_(runtime_) {}

 private:
  spool::Runtime runtime_;
  spool::RuntimeScope scope_;
};

}  // namespace app

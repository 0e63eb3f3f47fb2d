#pragma once

#include <cstdint>

#include "spool/core/scope.h"

namespace spool {

/// What layers such as dropout and batch norm do.
enum class Mode : std::uint8_t {
  test,      ///< they drop nothing, and use their running statistics
  training,  ///< they drop, and use and record the batch's statistics
};

/// What the innermost `ModeScope` says; without one, training exactly while a tape is open
/// whose `backward` has not run yet.
Mode current_mode();

/// Sets the mode on this thread while it lives.
class ModeScope {
 public:
  [[nodiscard]] explicit ModeScope(Mode mode);

 private:
  detail::Scope<Mode> scope_;
};

}  // namespace spool

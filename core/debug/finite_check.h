#pragma once

#include <memory>

namespace spool {

/// While it lives, the first layer on this thread whose result or gradient holds a NaN or an
/// infinity throws. The error names the layer and, for code that was compiled with -g, the line
/// that called it. A result may hold minus infinity if an input does, so masks pass.
///
/// Each check waits for the device.
class FiniteCheck {
 public:
  [[nodiscard]] FiniteCheck();
  ~FiniteCheck();
  FiniteCheck(const FiniteCheck&) = delete;
  FiniteCheck& operator=(const FiniteCheck&) = delete;

 private:
  class Checker;
  std::unique_ptr<Checker> checker_;
};

}  // namespace spool

#pragma once

#include <memory>

#include "spool/core/plan/plan.h"

namespace spool::detail::cpu {

enum class Stores : std::uint8_t {
  cached,
  /// For calls too large for the caches: inputs are fetched ahead, and outputs go straight to
  /// memory where their strides allow. Each output of the call's whole shape must begin at a
  /// multiple of 64.
  streamed,
};

/// Formulas that compute in f32 as machine code, with each call's sizes, strides and numbers built
/// in. It needs x86-64 with AVX2, and uses AVX-512 where there is that. Whatever it declines is
/// left to the interpreter, and with SPOOL_MACHINE_CODE=off it declines everything.
///
/// A call may be cut along any axis that is not part of a row, if the parts keep its strides along
/// a row. They are then all declined, or together give the bits of the whole, apart from a NaN's.
class MachineCode {
 public:
  /// Takes an address for each input and output. False if a `require` is not met.
  using Kernel = bool (*)(void* const* operands, void* scratch, const void* constants);

  static const bool is_in_this_build;

  /// Compiles what it can of these calls.
  explicit MachineCode(std::span<const Call* const> calls, Stores stores = Stores::cached);
  ~MachineCode();
  MachineCode(const MachineCode&) = delete;
  MachineCode& operator=(const MachineCode&) = delete;

  /// Brings the constants up to date with the plan's variable numbers.
  void reread_variables();

  /// For each call, or null.
  std::vector<Kernel> kernels;
  const void* constants = nullptr;
  std::int64_t scratch_bytes = 0;  // fastest if aligned to 64

 private:
  struct Memory;
  std::unique_ptr<Memory> memory_;
};

}  // namespace spool::detail::cpu

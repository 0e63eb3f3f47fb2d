#pragma once

// x86-64 code with AVX2 and FMA, under the System V calling convention.

#include <xbyak/xbyak.h>

#include <functional>
#include <span>

#include "spool/backends/cpu/replay/machine_code/vector_code.h"

namespace spool::detail::cpu {

/// Writes one kernel: `MachineCode::Kernel` says how it is called. Its scratch memory is slots of
/// one vector each.
class Assembler {
 public:
  /// One for each cursor, in bytes.
  using Steps = std::vector<std::int64_t>;

  /// A cursor starts at an operand, at 0, or at a slot.
  struct Start {
    int operand = -1;
    int slot = -1;
    bool is_busy = false;  // it moves in the innermost loop, so it has first claim on a register
  };

  Assembler(Xbyak::CodeGenerator& code, std::span<const Start> cursors, int first_free_slot);

  /// Calls `body` once, for code that runs `count` times. To the code after it, the cursors seem
  /// not to have moved.
  void loop(std::int64_t count, const Steps& steps, const std::function<void()>& body);
  /// Accumulators below this number keep their values.
  void run(const VectorOps& ops, int accumulators);
  /// Returns how many slots the kernel needs.
  int finish();

 private:
  friend class RegisterAllocator;

  struct Cursor {
    int holder = -1;  // a register, if it has one
    int slot = -1;
    std::int64_t bias = 0;  // from where it points to where it seems to
    bool is_used = false;
  };

  Xbyak::Address slot(int number) const;
  Xbyak::RegExp address(const Elements& elements, int lane = 0);
  void load(const Xbyak::Ymm& target, const Elements& elements);
  void load_half(const Xbyak::Xmm& target, const Elements& elements, int first);
  void load_one(const Xbyak::Xmm& target, const Elements& elements, int lane);
  void load_position(const Xbyak::Ymm& target, const Elements& elements);
  void store(const Xbyak::Ymm& source, const Elements& elements);
  void store_half(const Xbyak::Xmm& source, const Elements& elements, int first);

  Xbyak::CodeGenerator& x_;
  std::vector<Cursor> cursors_;
  Xbyak::Label failure_;
  int next_slot_;
  int most_slots_ = 0;
};

/// Loads and stores may overwrite the vector registers from this one on.
inline constexpr int free_registers = 14;

}  // namespace spool::detail::cpu

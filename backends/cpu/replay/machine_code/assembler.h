#pragma once

// x86-64 code with AVX2, or AVX-512 for wide vectors, under the System V calling convention.

#include <xbyak/xbyak.h>

#include <functional>
#include <optional>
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

  Assembler(Xbyak::CodeGenerator& code, int width, std::span<const Start> cursors,
            int first_free_slot);

  /// Calls `body` once, for code that runs `count` times. To the code after it, the cursors seem
  /// not to have moved.
  void loop(std::int64_t count, const Steps& steps, const std::function<void()>& body);
  /// Calls `body` for code that sees the cursors `steps` further on.
  void ahead(const Steps& steps, const std::function<void()>& body);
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

  bool is_wide() const { return width_ == wide_lanes; }
  int register_count() const { return is_wide() ? 32 : 16; }
  Xbyak::Ymm vector(int number) const;
  /// The lower half of that.
  Xbyak::Xmm half(int number) const;
  Xbyak::Address slot(int number) const;
  Xbyak::RegExp address(const Elements& elements, int lane = 0);
  void advance(const Cursor& cursor, std::int64_t step);

  /// Clears the zero flag if any of a mask's first lanes is true.
  void test_lanes(const Xbyak::Ymm& mask, int count);
  /// Does `Code::mend` in place.
  void mend(const Xbyak::Ymm& usual, const Xbyak::Ymm& x, const Xbyak::Ymm& y, const VectorOp& op);
  void write_mender();

  // In transfers.cpp.
  void load(const Xbyak::Ymm& target, const Elements& elements);
  void load_quarter(const Xbyak::Xmm& target, const Elements& elements, int first);
  void load_one(const Xbyak::Xmm& target, const Elements& elements, int lane);
  void load_small(const Xbyak::Ymm& target, const Elements& elements);
  void convert(const Xbyak::Ymm& target, const Xbyak::Operand& source, DType dtype);
  void load_position(const Xbyak::Ymm& target, const Elements& elements);
  void store(const Xbyak::Ymm& source, const Elements& elements);
  void stream(const Xbyak::Ymm& source, const Elements& elements);
  void store_quarter(const Xbyak::Xmm& source, const Elements& elements, int first);
  void store_small(const Xbyak::Ymm& source, const Elements& elements);
  bool moves_at_once(const Elements& elements);

  Xbyak::CodeGenerator& x_;
  int width_;
  std::vector<Cursor> cursors_;
  Xbyak::Label failure_;
  std::optional<Xbyak::Label> mender_;  // if any code calls it
  bool has_streamed_ = false;
  int next_slot_;
  int most_slots_ = 0;
};

/// The assembler overwrites the vector registers 14 and 15 as it likes, and the mask register k1.
constexpr bool is_spare_register(int number) { return number == 14 || number == 15; }

}  // namespace spool::detail::cpu

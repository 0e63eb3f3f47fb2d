// Cursors, loops and calls. transfers.cpp has the loads and stores, and registers.cpp the
// arithmetic.
//
// rdi points to the operands, rsi to the slots and rdx to the constants; rax is spare.

#include "spool/backends/cpu/replay/machine_code/assembler.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace spool::detail::cpu {
namespace {

using Xbyak::Reg64;
using Xbyak::Xmm;
using Xbyak::Ymm;
using namespace Xbyak::util;

/// Those from the sixth on belong to the caller.
constexpr std::array holders = {Reg64::RCX, Reg64::R8,  Reg64::R9,  Reg64::R10,
                                Reg64::R11, Reg64::RBX, Reg64::RBP, Reg64::R12,
                                Reg64::R13, Reg64::R14, Reg64::R15};
constexpr std::size_t first_saved = 5;

/// Both signs fit the 32 bits of an instruction's constant.
std::uint32_t immediate(std::int64_t value) { return static_cast<std::uint32_t>(value); }

/// What a kernel puts on the stack for `Code::mend`.
struct Mending {
  std::array<float, wide_lanes> results, x, y;
  std::uint64_t lanes;  // a bit for each that is to be mended
  float (*exact)(float, float);
};

void mend_lanes(Mending& mending) {
  for (int lane = 0; lane < wide_lanes; ++lane) {
    if ((mending.lanes >> lane & 1U) != 0)
      mending.results[lane] = mending.exact(mending.x[lane], mending.y[lane]);
  }
}

}  // namespace

Assembler::Assembler(Xbyak::CodeGenerator& code, int width, std::span<const Start> cursors,
                     int first_free_slot)
    : x_(code), width_(width), cursors_(cursors.size()), next_slot_(first_free_slot) {
  std::size_t taken = 0;
  for (const bool is_busy : {true, false}) {
    for (std::size_t n = 0; n < cursors.size(); ++n) {
      const Start& start = cursors[n];
      if (start.is_busy != is_busy) continue;
      Cursor& cursor = cursors_[n];
      if (taken < holders.size()) {
        cursor.holder = holders[taken];
        if (taken++ >= first_saved) x_.push(Reg64(cursor.holder));
      }
      const Reg64 target(cursor.holder >= 0 ? cursor.holder : Reg64::RAX);
      if (start.operand >= 0) {
        x_.mov(target, qword[rdi + sizeof(void*) * start.operand]);
      } else if (start.slot >= 0) {
        x_.lea(target, slot(start.slot));
      } else {
        x_.xor_(target, target);
      }
      if (cursor.holder < 0) x_.mov(slot(cursor.slot = next_slot_++), target);
    }
  }
}

int Assembler::finish() {
  const auto leave = [&](int status) {
    x_.mov(eax, status);
    for (std::size_t n = std::min(cursors_.size(), holders.size()); n > first_saved; --n)
      x_.pop(Reg64(holders[n - 1]));
    if (has_streamed_) x_.sfence();  // or another thread might not see those stores yet
    x_.vzeroupper();
    x_.ret();
  };
  leave(1);
  x_.L(failure_);
  leave(0);
  if (mender_) {
    x_.L(*mender_);
    write_mender();
  }
  return std::max(most_slots_, next_slot_);
}

Ymm Assembler::vector(int number) const {
  return is_wide() ? Ymm(number, Xbyak::Operand::ZMM, 512) : Ymm(number);
}

Xmm Assembler::half(int number) const {
  return {is_wide() ? Xbyak::Operand::YMM : Xbyak::Operand::XMM, number};
}

Xbyak::Address Assembler::slot(int number) const {
  return ptr[rsi + std::size_t{vector_bytes} * number];
}

void Assembler::loop(std::int64_t count, const Steps& steps, const std::function<void()>& body) {
  if (count == 0) return;
  if (count == 1) return body();
  const std::vector<Cursor> before = cursors_;
  for (Cursor& cursor : cursors_) cursor.is_used = false;

  // rdi is free once the cursors are set, and counts for whichever loop is the innermost.
  const int outer_count = next_slot_++;
  x_.mov(slot(outer_count), rdi);
  x_.mov(rdi, count);
  Xbyak::Label top;
  x_.L(top);
  body();
  for (std::size_t n = 0; n < cursors_.size(); ++n) {
    Cursor& cursor = cursors_[n];
    const std::int64_t step = steps[n] + cursor.bias - before[n].bias;
    if (cursor.is_used && step != 0) advance(cursor, step);
    if (cursor.is_used) cursor.bias = before[n].bias - count * steps[n];
    cursor.is_used = cursor.is_used || before[n].is_used;
  }
  x_.dec(rdi);
  x_.jnz(top);
  x_.mov(rdi, slot(outer_count));
}

void Assembler::ahead(const Steps& steps, const std::function<void()>& body) {
  for (std::size_t n = 0; n < cursors_.size(); ++n) cursors_[n].bias += steps[n];
  body();
  for (std::size_t n = 0; n < cursors_.size(); ++n) cursors_[n].bias -= steps[n];
}

void Assembler::advance(const Cursor& cursor, std::int64_t step) {
  const auto add_to = [&](const Xbyak::Operand& place) {
    if (std::in_range<std::int32_t>(step)) return x_.add(place, immediate(step));
    x_.mov(rax, step);
    x_.add(place, rax);
  };
  cursor.holder >= 0 ? add_to(Reg64(cursor.holder))
                     : add_to(qword[rsi + std::size_t{vector_bytes} * cursor.slot]);
}

Xbyak::RegExp Assembler::address(const Elements& elements, int lane) {
  Cursor& cursor = cursors_[elements.cursor];
  cursor.is_used = true;
  const std::int64_t offset = cursor.bias + elements.offset + lane * elements.stride;
  if (cursor.holder >= 0 && std::in_range<std::int32_t>(offset))
    return Reg64(cursor.holder) + static_cast<std::size_t>(offset);
  if (std::in_range<std::int32_t>(offset)) {
    x_.mov(rax, slot(cursor.slot));
    return rax + static_cast<std::size_t>(offset);
  }
  x_.mov(rax, offset);
  cursor.holder >= 0 ? x_.add(rax, Reg64(cursor.holder)) : x_.add(rax, slot(cursor.slot));
  return rax;
}

void Assembler::test_lanes(const Ymm& mask, int count) {
  if (is_wide()) x_.vpmovd2m(k1, mask);
  is_wide() ? x_.kmovw(eax, k1) : x_.vmovmskps(eax, mask);
  x_.test(eax, (1U << count) - 1);
}

void Assembler::mend(const Ymm& usual, const Ymm& x, const Ymm& y, const VectorOp& op) {
  is_wide() ? x_.vcmpunordps(k1, usual, usual) : x_.vcmpunordps(ymm15, usual, usual);
  is_wide() ? x_.kmovw(eax, k1) : x_.vmovmskps(eax, ymm15);
  x_.and_(eax, (1U << op.amount) - 1);
  Xbyak::Label done;
  x_.jz(done, Xbyak::CodeGenerator::T_NEAR);
  x_.sub(rsp, sizeof(Mending));
  x_.vmovups(ptr[rsp + offsetof(Mending, results)], usual);
  x_.vmovups(ptr[rsp + offsetof(Mending, x)], x);
  x_.vmovups(ptr[rsp + offsetof(Mending, y)], y);
  x_.mov(qword[rsp + offsetof(Mending, lanes)], rax);
  x_.mov(rax, reinterpret_cast<std::uintptr_t>(op.exact));
  x_.mov(qword[rsp + offsetof(Mending, exact)], rax);
  x_.mov(rax, rsp);
  x_.call(mender_ ? *mender_ : mender_.emplace());
  x_.vmovups(usual, ptr[rsp + offsetof(Mending, results)]);
  x_.add(rsp, sizeof(Mending));
  x_.L(done);
}

// Calls `mend_lanes` on what rax points to, and keeps every register that a kernel holds a value
// in.
void Assembler::write_mender() {
  constexpr std::array saved = {Reg64::RCX, Reg64::RDX, Reg64::RSI, Reg64::RDI, Reg64::R8,
                                Reg64::R9,  Reg64::R10, Reg64::R11, Reg64::RBP};
  const auto place = [](int number) { return ptr[rsp + std::size_t{vector_bytes} * number]; };
  for (const int number : saved) x_.push(Reg64(number));
  x_.mov(rbp, rsp);
  x_.sub(rsp, vector_bytes * register_count());
  x_.and_(rsp, immediate(-vector_bytes));
  for (int n = 0; n < register_count(); ++n) x_.vmovups(place(n), vector(n));
  x_.vzeroupper();
  x_.mov(rdi, rax);
  x_.mov(rax, reinterpret_cast<std::uintptr_t>(mend_lanes));
  x_.call(rax);
  for (int n = 0; n < register_count(); ++n) x_.vmovups(vector(n), place(n));
  x_.mov(rsp, rbp);
  for (std::size_t n = saved.size(); n-- > 0;) x_.pop(Reg64(saved[n]));
  x_.ret();
}

}  // namespace spool::detail::cpu

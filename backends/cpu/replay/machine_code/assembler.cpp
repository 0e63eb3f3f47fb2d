// Cursors, loops, loads and stores. registers.cpp has the arithmetic.
//
// rdi points to the operands, rsi to the slots and rdx to the constants; rax is spare.

#include "spool/backends/cpu/replay/machine_code/assembler.h"

#include <algorithm>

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

}  // namespace

Assembler::Assembler(Xbyak::CodeGenerator& code, std::span<const Start> cursors,
                     int first_free_slot)
    : x_(code), cursors_(cursors.size()), next_slot_(first_free_slot) {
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
    x_.vzeroupper();
    x_.ret();
  };
  leave(1);
  x_.L(failure_);
  leave(0);
  return std::max(most_slots_, next_slot_);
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
  x_.mov(edi, immediate(count));
  Xbyak::Label top;
  x_.L(top);
  body();
  for (std::size_t n = 0; n < cursors_.size(); ++n) {
    Cursor& cursor = cursors_[n];
    const std::int64_t step = steps[n] + cursor.bias - before[n].bias;
    if (cursor.is_used && step != 0) {
      cursor.holder >= 0
          ? x_.add(Reg64(cursor.holder), immediate(step))
          : x_.add(qword[rsi + std::size_t{vector_bytes} * cursor.slot], immediate(step));
    }
    if (cursor.is_used) cursor.bias = before[n].bias - count * steps[n];
    cursor.is_used = cursor.is_used || before[n].is_used;
  }
  x_.dec(edi);
  x_.jnz(top);
  x_.mov(rdi, slot(outer_count));
}

Xbyak::RegExp Assembler::address(const Elements& elements, int lane) {
  Cursor& cursor = cursors_[elements.cursor];
  cursor.is_used = true;
  if (cursor.holder < 0) x_.mov(rax, slot(cursor.slot));
  return Reg64(cursor.holder >= 0 ? cursor.holder : Reg64::RAX) +
         static_cast<std::size_t>(cursor.bias + elements.offset + lane * elements.stride);
}

void Assembler::load_position(const Ymm& target, const Elements& elements) {
  const Xmm low(target.getIdx());
  x_.lea(rax, ptr[address(elements)]);
  x_.vxorps(low, low, low);
  x_.vcvtsi2ss(low, low, rax);
  x_.vbroadcastss(target, low);
}

void Assembler::load_one(const Xmm& target, const Elements& elements, int lane) {
  const Xbyak::RegExp place = address(elements, lane);
  if (elements.dtype == DType::f32) return x_.vmovss(target, dword[place]);
  if (size_of(elements.dtype) == 1) x_.movzx(eax, byte[place]);
  if (elements.dtype == DType::i32) x_.movsxd(rax, dword[place]);
  if (elements.dtype == DType::i64) x_.mov(rax, qword[place]);
  x_.vxorps(target, target, target);
  x_.vcvtsi2ss(target, target, rax);
}

// Masked moves are slow on some processors, so a short vector is moved in parts.
void Assembler::load_half(const Xmm& target, const Elements& elements, int first) {
  const int count = std::min(elements.count - first, 4);
  const bool is_plain = elements.dtype == DType::f32 && elements.stride == 4;
  if (is_plain && count == 4) return x_.vmovups(target, ptr[address(elements, first)]);
  int lane = is_plain && count >= 2 ? 2 : 1;
  lane == 2 ? x_.vmovsd(target, qword[address(elements, first)])
            : load_one(target, elements, first);
  for (; lane < count; ++lane) {
    if (elements.dtype == DType::f32) {
      x_.vinsertps(target, target, dword[address(elements, first + lane)], lane << 4);
    } else {
      load_one(xmm15, elements, first + lane);
      x_.vinsertps(target, target, xmm15, lane << 4);
    }
  }
}

void Assembler::load(const Ymm& target, const Elements& elements) {
  const Xmm low(target.getIdx());
  const bool is_real = elements.dtype == DType::f32;
  if (elements.stride == 0) {
    if (is_real) return x_.vbroadcastss(target, dword[address(elements)]);
    load_one(low, elements, 0);
    return x_.vbroadcastss(target, low);
  }
  if (elements.count == vector_lanes && elements.stride == size_of(elements.dtype) &&
      elements.dtype != DType::i64) {
    const Xbyak::Address source = ptr[address(elements)];
    elements.stride == 1 ? x_.vpmovzxbd(target, source) : x_.vmovups(target, source);
    if (!is_real) x_.vcvtdq2ps(target, target);
    return;
  }
  load_half(low, elements, 0);
  if (elements.count <= 4) return;
  load_half(xmm14, elements, 4);
  x_.vinsertf128(target, target, xmm14, 1);
}

void Assembler::store_half(const Xmm& source, const Elements& elements, int first) {
  const int count = std::min(elements.count - first, 4);
  if (elements.dtype == DType::boolean) {
    x_.vpsrld(xmm15, source, 31);
    for (int lane = 0; lane < count; ++lane)
      x_.vpextrb(byte[address(elements, first + lane)], xmm15, 4 * lane);
    return;
  }
  const bool is_plain = elements.stride == 4;
  if (is_plain && count == 4) return x_.vmovups(ptr[address(elements, first)], source);
  int lane = is_plain && count >= 2 ? 2 : 1;
  lane == 2 ? x_.vmovlps(qword[address(elements, first)], source)
            : x_.vmovss(dword[address(elements, first)], source);
  for (; lane < count; ++lane) x_.vextractps(dword[address(elements, first + lane)], source, lane);
}

void Assembler::store(const Ymm& source, const Elements& elements) {
  const Xmm low(source.getIdx());
  const bool is_whole =
      elements.count == vector_lanes && elements.stride == size_of(elements.dtype);
  if (is_whole && elements.dtype == DType::f32) return x_.vmovups(ptr[address(elements)], source);
  if (elements.count > 4) x_.vextractf128(xmm14, source, 1);
  if (is_whole) {
    x_.vpackssdw(xmm14, low, xmm14);
    x_.vpacksswb(xmm14, xmm14, xmm14);
    x_.vpabsb(xmm14, xmm14);
    return x_.vmovq(qword[address(elements)], xmm14);
  }
  store_half(low, elements, 0);
  if (elements.count > 4) store_half(xmm14, elements, 4);
}

}  // namespace spool::detail::cpu

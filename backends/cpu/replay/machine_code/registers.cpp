// From vector operations to instructions. When registers run out, the value that is needed last
// moves to a slot, where an instruction's last operand can still read it.

#include <algorithm>
#include <unordered_map>

#include "spool/backends/cpu/replay/machine_code/assembler.h"

namespace spool::detail::cpu {

class RegisterAllocator {
  using Ymm = Xbyak::Ymm;
  using Home = Vector::Home;

 public:
  RegisterAllocator(Assembler& assembler, const VectorOps& ops, int accumulators)
      : assembler_(assembler),
        x_(assembler.x_),
        first_register_(accumulators),
        next_slot_(assembler.next_slot_) {
    held_.fill(-1);
    for (int n = static_cast<int>(ops.size()); n-- > 0;) {
      for (const Vector& argument : ops[n].arguments) {
        if (argument.home == Home::computed) values_[argument.number].uses.push_back(n);
      }
    }
  }

  void emit(const VectorOp& op) {
    op_ = &op;
    locked_ = 0;
    for (const Vector& argument : op.arguments) {
      if (const int holder = register_of(argument); holder >= 0) locked_ |= 1U << holder;
      if (argument.home == Home::computed) values_[argument.number].uses.pop_back();
    }
    const int result = emit_any(op);
    for (const Vector& argument : op.arguments) {
      if (is_last_use(argument)) release(argument.number);
    }
    if (op.result.home == Home::slot) x_.vmovups(assembler_.slot(op.result.number), full(result));
    if (op.result.home == Home::computed && !values_[op.result.number].uses.empty())
      values_[held_[result] = op.result.number].holder = result;
    assembler_.most_slots_ = std::max(assembler_.most_slots_, next_slot_);
  }

 private:
  struct Value {
    std::vector<int> uses;  // the next is the last
    int holder = -1;
    int slot = -1;
  };

  Ymm full(int number) const { return assembler_.vector(number); }

  int register_of(const Vector& vector) {
    if (vector.home == Home::accumulator) return vector.number;
    return vector.home == Home::computed ? values_[vector.number].holder : -1;
  }
  bool is_last_use(const Vector& vector) {
    return vector.home == Home::computed && values_[vector.number].uses.empty();
  }
  /// Whether the result may go into its register.
  bool can_overwrite(const Vector& vector) {
    if (op_->result.home == Home::accumulator) return vector == op_->result;
    return is_last_use(vector) && register_of(vector) >= 0;
  }

  void release(int number) {
    Value& value = values_[number];
    if (value.holder >= 0) held_[std::exchange(value.holder, -1)] = -1;
    if (value.slot >= 0) free_slots_.push_back(std::exchange(value.slot, -1));
  }

  int take_register() {
    int best = -1;
    for (int n = first_register_; n < assembler_.register_count() && (best < 0 || held_[best] >= 0);
         ++n) {
      if ((locked_ >> n & 1U) != 0 || is_spare_register(n)) continue;
      if (best < 0 || held_[n] < 0 ||
          values_[held_[n]].uses.back() > values_[held_[best]].uses.back())
        best = n;
    }
    if (held_[best] >= 0) spill(values_[std::exchange(held_[best], -1)]);
    locked_ |= 1U << best;
    return best;
  }

  void spill(Value& value) {
    if (value.slot < 0) {
      if (free_slots_.empty()) free_slots_.push_back(next_slot_++);
      value.slot = free_slots_.back();
      free_slots_.pop_back();
      x_.vmovups(assembler_.slot(value.slot), full(value.holder));
    }
    value.holder = -1;
  }

  /// Calls `use` with the register or the address of `vector`.
  template <class Use>
  void with_operand(const Vector& vector, const Use& use) {
    if (const int holder = register_of(vector); holder >= 0) return use(full(holder));
    if (vector.home == Home::constant)
      return use(x_.ptr[x_.rdx + std::size_t{vector_bytes} * vector.number]);
    use(assembler_.slot(vector.home == Home::slot ? vector.number : values_[vector.number].slot));
  }

  Ymm copy_of(const Vector& vector, int target) {
    with_operand(vector, [&](const Xbyak::Operand& source) { x_.vmovups(full(target), source); });
    return full(target);
  }

  Ymm in_register(const Vector& vector) {
    if (const int holder = register_of(vector); holder >= 0) return full(holder);
    const Ymm copy = copy_of(vector, take_register());
    if (vector.home == Home::computed)
      values_[held_[copy.getIdx()] = vector.number].holder = copy.getIdx();
    return copy;
  }

  Ymm result_register() {
    if (op_->result.home == Home::accumulator) return full(op_->result.number);
    for (const Vector& argument : op_->arguments) {
      if (can_overwrite(argument)) return full(register_of(argument));
    }
    return full(take_register());
  }

  /// Returns the register of the result.
  int emit_any(const VectorOp& op) {
    switch (op.code) {
      case Code::mul_add:
      case Code::neg_mul_add: return emit_fused(op);
      case Code::select: return emit_select(op);
      case Code::prefetch: x_.prefetcht0(x_.ptr[assembler_.address(op.elements)]); return -1;
      case Code::mend: return emit_mend(op);
      default: return emit_plain(op);
    }
  }

  /// `vector` in a register that the result may take.
  Ymm to_overwrite(const Vector& vector) {
    return can_overwrite(vector) ? full(register_of(vector)) : copy_of(vector, take_register());
  }

  /// These instructions overwrite one of their operands, and the digits in their names say which.
  int emit_fused(const VectorOp& op) {
    const bool adds = op.code == Code::mul_add;
    Vector a = op.arguments[0];
    Vector b = op.arguments[1];
    const Vector c = op.arguments[2];
    if (can_overwrite(b) || register_of(a) < 0) std::swap(a, b);
    if (can_overwrite(a) && !can_overwrite(c)) {
      const Ymm y = full(register_of(a));
      const bool is_c_last = register_of(c) < 0;
      const Ymm other = in_register(is_c_last ? b : c);
      with_operand(is_c_last ? c : b, [&](const Xbyak::Operand& last) {
        if (op.is_in_doubles)
          return is_c_last ? x_.vfmadd213pd(y, other, last) : x_.vfmadd132pd(y, other, last);
        if (is_c_last)
          return adds ? x_.vfmadd213ps(y, other, last) : x_.vfnmadd213ps(y, other, last);
        adds ? x_.vfmadd132ps(y, other, last) : x_.vfnmadd132ps(y, other, last);
      });
      return y.getIdx();
    }
    const Ymm factor = in_register(a);
    const Ymm y = to_overwrite(c);
    with_operand(b, [&](const Xbyak::Operand& last) {
      if (op.is_in_doubles) return x_.vfmadd231pd(y, factor, last);
      adds ? x_.vfmadd231ps(y, factor, last) : x_.vfnmadd231ps(y, factor, last);
    });
    return y.getIdx();
  }

  int emit_select(const VectorOp& op) {
    const auto [mask, yes, no] = op.arguments;
    if (!assembler_.is_wide()) {
      const Ymm chooser = in_register(mask);
      const Ymm otherwise = in_register(no);
      const Ymm y = result_register();
      with_operand(yes,
                   [&](const Xbyak::Operand& last) { x_.vblendvps(y, otherwise, last, chooser); });
      return y.getIdx();
    }
    // The instruction takes a table of its result for all eight values of its operands' bits.
    const bool is_no_last = register_of(no) < 0;
    const Ymm second = in_register(is_no_last ? yes : no);
    const Ymm y = to_overwrite(mask);
    with_operand(is_no_last ? no : yes, [&](const Xbyak::Operand& last) {
      x_.vpternlogd(y, second, last, is_no_last ? 0b1100'1010 : 0b1010'1100);
    });
    return y.getIdx();
  }

  int emit_mend(const VectorOp& op) {
    const Ymm first = in_register(op.arguments[1]);
    const Ymm second = in_register(op.arguments[2]);
    const Ymm y = to_overwrite(op.arguments[0]);
    assembler_.mend(y, first, second, op);
    return y.getIdx();
  }

  int emit_plain(const VectorOp& op) {
    Vector a = op.arguments[0];
    Vector b = op.arguments[1];
    if (!a) {
      const Ymm y = result_register();
      op.code == Code::load ? assembler_.load(y, op.elements)
                            : assembler_.load_position(y, op.elements);
      return y.getIdx();
    }
    if (!b) return emit_unary(op, in_register(a));

    const bool commutes = op.code == Code::add || op.code == Code::mul ||
                          (op.code >= Code::bit_and && op.code <= Code::bit_xor);
    if (commutes && register_of(a) < 0) std::swap(a, b);
    const Ymm first = in_register(a);
    const Ymm y = result_register();
    with_operand(b, [&](const Xbyak::Operand& last) {
      op.is_in_doubles ? emit_in_doubles(op.code, y, first, last)
                       : emit_binary(op.code, y, first, last);
    });
    return y.getIdx();
  }

  int emit_unary(const VectorOp& op, const Ymm& a) {
    if (op.code == Code::store) assembler_.store(a, op.elements);
    if (op.code == Code::stream) assembler_.stream(a, op.elements);
    if (op.code == Code::fail_if) {
      assembler_.test_lanes(a, op.amount);
      x_.jnz(assembler_.failure_, Xbyak::CodeGenerator::T_NEAR);
    }
    if (!op.result || (op.code == Code::move && op.result.home == Home::slot)) return a.getIdx();

    const Ymm y = result_register();
    const auto amount = static_cast<std::uint8_t>(op.amount);
    const bool is_wide = assembler_.is_wide();
    const Xbyak::Xmm spare = assembler_.half(15);
    switch (op.code) {
      case Code::sqrt: x_.vsqrtps(y, a); break;
      case Code::floor:  // down, and quietly
        is_wide ? x_.vrndscaleps(y, a, 0b1001) : x_.vroundps(y, a, 0b1001);
        break;
      case Code::words_to_real: x_.vcvtdq2ps(y, a); break;
      case Code::shift_left:
        op.is_in_doubles ? x_.vpsllq(y, a, amount) : x_.vpslld(y, a, amount);
        break;
      case Code::shift_right: x_.vpsrad(y, a, amount); break;
      case Code::widen:
        if (amount == 1)
          is_wide ? x_.vextractf32x8(spare, Xbyak::Zmm(a.getIdx()), 1)
                  : x_.vextractf128(spare, a, 1);
        x_.vcvtps2pd(y, amount == 1 ? spare : assembler_.half(a.getIdx()));
        break;
      case Code::round_to_f16:
        x_.vcvtps2ph(spare, a, 0);
        x_.vcvtph2ps(y, spare);
        break;
      case Code::swap_lanes: {
        // An instruction orders either the four lanes of each quarter, or the four quarters.
        const std::uint8_t order = amount == 2 || amount == 8 ? 0b01'00'11'10 : 0b10'11'00'01;
        if (amount < 4) {
          x_.vpermilps(y, a, order);
        } else {
          is_wide ? x_.vshuff32x4(y, a, a, order) : x_.vperm2f128(y, a, a, 1);
        }
        break;
      }
      default: x_.vmovups(y, a);
    }
    return y.getIdx();
  }

  void emit_binary(Code code, const Ymm& y, const Ymm& a, const Xbyak::Operand& b) {
    switch (code) {
      case Code::add: return x_.vaddps(y, a, b);
      case Code::sub: return x_.vsubps(y, a, b);
      case Code::mul: return x_.vmulps(y, a, b);
      case Code::div: return x_.vdivps(y, a, b);
      case Code::larger: return x_.vmaxps(y, a, b);
      case Code::smaller: return x_.vminps(y, a, b);
      // These numbers are the processor's for the comparisons that a NaN does not trap.
      case Code::less: return emit_comparison(y, a, b, 17);
      case Code::less_equal: return emit_comparison(y, a, b, 18);
      case Code::equal: return emit_comparison(y, a, b, 0);
      case Code::not_equal: return emit_comparison(y, a, b, 4);
      case Code::unordered: return emit_comparison(y, a, b, 3);
      case Code::narrow: return emit_narrow(y, a, b);
      case Code::bit_and: return x_.vandps(y, a, b);
      case Code::bit_or: return x_.vorps(y, a, b);
      case Code::bit_xor: return x_.vxorps(y, a, b);
      default: return x_.vpsubd(y, a, b);
    }
  }

  void emit_comparison(const Ymm& y, const Ymm& a, const Xbyak::Operand& b, std::uint8_t which) {
    if (!assembler_.is_wide()) return x_.vcmpps(y, a, b, which);
    x_.vcmpps(x_.k1, a, b, which);
    x_.vpmovm2d(y, x_.k1);
  }

  void emit_narrow(const Ymm& y, const Ymm& low, const Xbyak::Operand& high) {
    x_.vmovups(full(15), high);
    x_.vcvtpd2ps(assembler_.half(15), full(15));
    x_.vcvtpd2ps(assembler_.half(y.getIdx()), low);
    const Xbyak::Zmm wide(y.getIdx());
    assembler_.is_wide() ? x_.vinsertf32x8(wide, wide, x_.ymm15, 1)
                         : x_.vinsertf128(y, y, x_.xmm15, 1);
  }

  void emit_in_doubles(Code code, const Ymm& y, const Ymm& a, const Xbyak::Operand& b) {
    switch (code) {
      case Code::add: return x_.vaddpd(y, a, b);
      case Code::sub: return x_.vsubpd(y, a, b);
      case Code::mul: return x_.vmulpd(y, a, b);
      case Code::div: return x_.vdivpd(y, a, b);
      case Code::larger: return x_.vmaxpd(y, a, b);
      default: return x_.vminpd(y, a, b);
    }
  }

  Assembler& assembler_;
  Xbyak::CodeGenerator& x_;
  const VectorOp* op_ = nullptr;
  std::unordered_map<int, Value> values_;
  std::array<int, 32> held_{};  // each register's value, or -1
  unsigned locked_ = 0;         // the registers that this operation uses
  int first_register_;
  int next_slot_;
  std::vector<int> free_slots_;
};

void Assembler::run(const VectorOps& ops, int accumulators) {
  RegisterAllocator allocator(*this, ops, accumulators);
  for (const VectorOp& op : ops) allocator.emit(op);
}

}  // namespace spool::detail::cpu

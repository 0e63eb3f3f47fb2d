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
    const bool is_fused = op.code == Code::mul_add || op.code == Code::neg_mul_add;
    const int result = is_fused ? emit_fused(op) : emit_plain(op);
    for (const Vector& argument : op.arguments) {
      if (is_last_use(argument)) release(argument.number);
    }
    if (op.result.home == Home::slot) x_.vmovaps(assembler_.slot(op.result.number), Ymm(result));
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
    for (int n = first_register_; n < free_registers && (best < 0 || held_[best] >= 0); ++n) {
      if ((locked_ >> n & 1U) != 0) continue;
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
      x_.vmovaps(assembler_.slot(value.slot), Ymm(value.holder));
    }
    value.holder = -1;
  }

  /// Calls `use` with the register or the address of `vector`.
  template <class Use>
  void with_operand(const Vector& vector, const Use& use) {
    if (const int holder = register_of(vector); holder >= 0) return use(Ymm(holder));
    if (vector.home == Home::constant)
      return use(x_.ptr[x_.rdx + std::size_t{vector_bytes} * vector.number]);
    use(assembler_.slot(vector.home == Home::slot ? vector.number : values_[vector.number].slot));
  }

  Ymm copy_of(const Vector& vector, int target) {
    with_operand(vector, [&](const Xbyak::Operand& source) { x_.vmovaps(Ymm(target), source); });
    return Ymm(target);
  }

  Ymm in_register(const Vector& vector) {
    if (const int holder = register_of(vector); holder >= 0) return Ymm(holder);
    const Ymm copy = copy_of(vector, take_register());
    if (vector.home == Home::computed)
      values_[held_[copy.getIdx()] = vector.number].holder = copy.getIdx();
    return copy;
  }

  Ymm result_register() {
    if (op_->result.home == Home::accumulator) return Ymm(op_->result.number);
    for (const Vector& argument : op_->arguments) {
      if (can_overwrite(argument)) return Ymm(register_of(argument));
    }
    return Ymm(take_register());
  }

  /// These instructions overwrite one of their operands, and the digits in their names say which.
  int emit_fused(const VectorOp& op) {
    const bool adds = op.code == Code::mul_add;
    Vector a = op.arguments[0];
    Vector b = op.arguments[1];
    const Vector c = op.arguments[2];
    if (can_overwrite(b) || register_of(a) < 0) std::swap(a, b);
    if (can_overwrite(a) && !can_overwrite(c)) {
      const Ymm y(register_of(a));
      const bool is_c_last = register_of(c) < 0;
      const Ymm other = in_register(is_c_last ? b : c);
      with_operand(is_c_last ? c : b, [&](const Xbyak::Operand& last) {
        if (is_c_last)
          return adds ? x_.vfmadd213ps(y, other, last) : x_.vfnmadd213ps(y, other, last);
        adds ? x_.vfmadd132ps(y, other, last) : x_.vfnmadd132ps(y, other, last);
      });
      return y.getIdx();
    }
    const Ymm factor = in_register(a);
    const Ymm y = can_overwrite(c) ? Ymm(register_of(c)) : copy_of(c, take_register());
    with_operand(b, [&](const Xbyak::Operand& last) {
      adds ? x_.vfmadd231ps(y, factor, last) : x_.vfnmadd231ps(y, factor, last);
    });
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
    const Ymm otherwise = op.code == Code::select ? in_register(op.arguments[2]) : first;
    const Ymm y = result_register();
    with_operand(b, [&](const Xbyak::Operand& last) {
      op.code == Code::select ? x_.vblendvps(y, otherwise, last, first)
                              : emit_binary(op.code, y, first, last);
    });
    return y.getIdx();
  }

  int emit_unary(const VectorOp& op, const Ymm& a) {
    if (op.code == Code::store) assembler_.store(a, op.elements);
    if (op.code == Code::fail_if) {
      x_.vtestps(a, a);
      x_.jnz(assembler_.failure_, Xbyak::CodeGenerator::T_NEAR);
    }
    if (!op.result || (op.code == Code::move && op.result.home == Home::slot)) return a.getIdx();

    const Ymm y = result_register();
    const auto amount = static_cast<std::uint8_t>(op.amount);
    switch (op.code) {
      case Code::sqrt: x_.vsqrtps(y, a); break;
      case Code::floor: x_.vroundps(y, a, 0b1001); break;  // down, and quietly
      case Code::words_to_real: x_.vcvtdq2ps(y, a); break;
      case Code::shift_left: x_.vpslld(y, a, amount); break;
      case Code::shift_right: x_.vpsrad(y, a, amount); break;
      case Code::swap_lanes:
        amount == 4 ? x_.vperm2f128(y, a, a, 1)
                    : x_.vpermilps(y, a, amount == 2 ? 0b01'00'11'10 : 0b10'11'00'01);
        break;
      default: x_.vmovaps(y, a);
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
      case Code::less: return x_.vcmplt_oqps(y, a, b);
      case Code::less_equal: return x_.vcmple_oqps(y, a, b);
      case Code::equal: return x_.vcmpeqps(y, a, b);
      case Code::not_equal: return x_.vcmpneqps(y, a, b);
      case Code::unordered: return x_.vcmpunordps(y, a, b);
      case Code::bit_and: return x_.vandps(y, a, b);
      case Code::bit_or: return x_.vorps(y, a, b);
      case Code::bit_xor: return x_.vxorps(y, a, b);
      default: return x_.vpsubd(y, a, b);
    }
  }

  Assembler& assembler_;
  Xbyak::CodeGenerator& x_;
  const VectorOp* op_ = nullptr;
  std::unordered_map<int, Value> values_;
  std::array<int, free_registers> held_{};  // each register's value, or -1
  unsigned locked_ = 0;                     // the registers that this operation uses
  int first_register_;
  int next_slot_;
  std::vector<int> free_slots_;
};

void Assembler::run(const VectorOps& ops, int accumulators) {
  RegisterAllocator allocator(*this, ops, accumulators);
  for (const VectorOp& op : ops) allocator.emit(op);
}

}  // namespace spool::detail::cpu

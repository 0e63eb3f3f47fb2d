// The steps that compute element by element.

#if defined(SPOOL_CPU_FORMULA_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_FORMULA_ARITHMETIC_INL_H
#undef SPOOL_CPU_FORMULA_ARITHMETIC_INL_H
#else
#define SPOOL_CPU_FORMULA_ARITHMETIC_INL_H
#endif

#include "spool/backends/cpu/formula/elements.h"
#include "spool/backends/cpu/formula/math-inl.h"
#include "spool/backends/cpu/formula/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

/// On reals, and on booleans, which are the reals 0 and 1.
template <class T>
struct RealSteps {
  using D = Full<T>;
  using V = Vector<T>;
  using M = Math<D>;

  static HWY_INLINE V add(D, V a, V b) { return hn::Add(a, b); }
  static HWY_INLINE V sub(D, V a, V b) { return hn::Sub(a, b); }
  static HWY_INLINE V mul(D, V a, V b) { return hn::Mul(a, b); }
  static HWY_INLINE V div(D, V a, V b) { return hn::Div(a, b); }
  static HWY_INLINE V neg(D, V a) { return hn::Neg(a); }
  static HWY_INLINE V abs(D, V a) { return hn::Abs(a); }
  static HWY_INLINE V floor(D, V a) { return hn::Floor(a); }
  static HWY_INLINE V same(D, V a) { return a; }

  static HWY_INLINE V flag(D d, hn::Mask<D> mask) {
    return hn::IfThenElseZero(mask, hn::Set(d, 1));
  }
  static HWY_INLINE V less(D d, V a, V b) { return flag(d, hn::Lt(a, b)); }
  static HWY_INLINE V less_equal(D d, V a, V b) { return flag(d, hn::Le(a, b)); }
  static HWY_INLINE V equal(D d, V a, V b) { return flag(d, hn::Eq(a, b)); }
  // Highway's Ne is false for NaN on some targets.
  static HWY_INLINE V not_equal(D d, V a, V b) { return flag(d, hn::Not(hn::Eq(a, b))); }
  static HWY_INLINE V truth(D d, V a) { return not_equal(d, a, hn::Zero(d)); }
  static HWY_INLINE V select(D d, V condition, V a, V b) {
    return hn::IfThenElse(hn::Eq(condition, hn::Zero(d)), b, a);
  }

  static HWY_INLINE V mul_add(D, V a, V b, V c) { return hn::MulAdd(a, b, c); }
  static HWY_INLINE V mul_sub(D, V a, V b, V c) { return hn::MulSub(a, b, c); }
  static HWY_INLINE V neg_mul_add(D, V a, V b, V c) { return hn::NegMulAdd(a, b, c); }
  static HWY_INLINE V if_less(D, V a, V b, V yes, V no) {
    return hn::IfThenElse(hn::Lt(a, b), yes, no);
  }
  static HWY_INLINE V if_equal(D, V a, V b, V yes, V no) {
    return hn::IfThenElse(hn::Eq(a, b), yes, no);
  }

  template <class Stored>
  static HWY_INLINE T rounded(T a) {
    return convert<T>(convert<Stored>(a));
  }

  static Kernel find_rounding(DType dtype) {
    switch (dtype) {
      case DType::f16: return map_elements<T, rounded<F16>, 1>;
      case DType::bf16: return map_elements<T, rounded<Bf16>, 1>;
      case DType::f32: return map_elements<T, rounded<float>, 1>;
      default: return map_vectors<T, same, 0>;
    }
  }

  static Kernel find(const KernelRequest& request) {
    switch (request.action) {
      case Action::mul_add: return map_vectors<T, mul_add, 0, 1, 2>;
      case Action::mul_sub: return map_vectors<T, mul_sub, 0, 1, 2>;
      case Action::neg_mul_add: return map_vectors<T, neg_mul_add, 0, 1, 2>;
      case Action::select_less: return map_vectors<T, if_less, 0, 1, 2, 3>;
      case Action::select_equal: return map_vectors<T, if_equal, 0, 1, 2, 3>;
      default: break;
    }
    switch (request.op) {
      case ir::Op::add: return map_vectors<T, add, 0, 1>;
      case ir::Op::sub: return map_vectors<T, sub, 0, 1>;
      case ir::Op::mul: return map_vectors<T, mul, 0, 1>;
      case ir::Op::div: return map_vectors<T, div, 0, 1>;
      case ir::Op::neg: return map_vectors<T, neg, 0>;
      case ir::Op::abs: return map_vectors<T, abs, 0>;
      case ir::Op::sqrt: return map_vectors<T, M::sqrt, 0>;
      case ir::Op::floor: return map_vectors<T, floor, 0>;
      case ir::Op::maximum: return map_vectors<T, M::maximum, 0, 1>;
      case ir::Op::minimum: return map_vectors<T, M::minimum, 0, 1>;
      case ir::Op::pow: return map_vectors<T, M::pow, 0, 1>;
      case ir::Op::exp: return map_vectors<T, M::exp, 0>;
      case ir::Op::expm1: return map_vectors<T, M::expm1, 0>;
      case ir::Op::log: return map_vectors<T, M::log, 0>;
      case ir::Op::log1p: return map_vectors<T, M::log1p, 0>;
      case ir::Op::tanh: return map_vectors<T, M::tanh, 0>;
      case ir::Op::sin: return map_vectors<T, M::sin, 0>;
      case ir::Op::cos: return map_vectors<T, M::cos, 0>;
      case ir::Op::erf: return map_vectors<T, M::erf, 0>;
      case ir::Op::erfc: return map_vectors<T, M::erfc, 0>;
      case ir::Op::less: return map_vectors<T, less, 0, 1>;
      case ir::Op::less_equal: return map_vectors<T, less_equal, 0, 1>;
      case ir::Op::equal: return map_vectors<T, equal, 0, 1>;
      case ir::Op::not_equal: return map_vectors<T, not_equal, 0, 1>;
      case ir::Op::select: return map_vectors<T, select, 0, 1, 2>;
      case ir::Op::round_like: return find_rounding(request.dtype);
      case ir::Op::cast:
        if (request.kind == ir::Kind::integer) return map_elements<T, convert<Integer, T>, 1>;
        return request.kind == ir::Kind::boolean ? map_vectors<T, truth, 0>
                                                 : map_vectors<T, same, 0>;
      default: return nullptr;
    }
  }
};

/// On integers, which wrap around. The lanes past a tile's end hold anything, so nothing may trap.
template <class T>
struct IntegerSteps {
  static HWY_INLINE std::uint64_t bits(Integer a) { return static_cast<std::uint64_t>(a); }
  static HWY_INLINE Integer add(Integer a, Integer b) {
    return static_cast<Integer>(bits(a) + bits(b));
  }
  static HWY_INLINE Integer sub(Integer a, Integer b) {
    return static_cast<Integer>(bits(a) - bits(b));
  }
  static HWY_INLINE Integer mul(Integer a, Integer b) {
    return static_cast<Integer>(bits(a) * bits(b));
  }
  static HWY_INLINE Integer neg(Integer a) { return sub(0, a); }
  static HWY_INLINE Integer abs(Integer a) { return a < 0 ? neg(a) : a; }
  static HWY_INLINE Integer maximum(Integer a, Integer b) { return a > b ? a : b; }
  static HWY_INLINE Integer minimum(Integer a, Integer b) { return a < b ? a : b; }
  static HWY_INLINE Integer quotient(Integer a, Integer b) {
    if (b == 0 || b == -1) return mul(a, b);
    return a / b - static_cast<Integer>(a % b != 0 && (a < 0) != (b < 0));
  }
  static HWY_INLINE Integer remainder(Integer a, Integer b) {
    return b == 0 ? 0 : sub(a, mul(quotient(a, b), b));
  }

  // These mix two widths, and with `?:` GCC would branch on each element.
  static HWY_INLINE T flag(std::int32_t condition) { return static_cast<T>(condition); }
  static HWY_INLINE T less(Integer a, Integer b) { return flag(a < b); }
  static HWY_INLINE T less_equal(Integer a, Integer b) { return flag(a <= b); }
  static HWY_INLINE T equal(Integer a, Integer b) { return flag(a == b); }
  static HWY_INLINE T not_equal(Integer a, Integer b) { return flag(a != b); }
  static HWY_INLINE T truth(Integer a) { return not_equal(a, 0); }
  static HWY_INLINE Integer select(T condition, Integer a, Integer b) {
    return b ^ ((a ^ b) & -Integer{condition != 0});
  }

  static Kernel find(const KernelRequest& request) {
    switch (request.op) {
      case ir::Op::add: return map_elements<T, add, 2>;
      case ir::Op::sub: return map_elements<T, sub, 2>;
      case ir::Op::mul: return map_elements<T, mul, 2>;
      case ir::Op::neg: return map_elements<T, neg, 1>;
      case ir::Op::abs: return map_elements<T, abs, 1>;
      case ir::Op::maximum: return map_elements<T, maximum, 2>;
      case ir::Op::minimum: return map_elements<T, minimum, 2>;
      case ir::Op::quotient: return map_elements<T, quotient, 2>;
      case ir::Op::remainder: return map_elements<T, remainder, 2>;
      case ir::Op::less: return map_elements<T, less, 2>;
      case ir::Op::less_equal: return map_elements<T, less_equal, 2>;
      case ir::Op::equal: return map_elements<T, equal, 2>;
      case ir::Op::not_equal: return map_elements<T, not_equal, 2>;
      case ir::Op::select: return map_elements<T, select, 3>;
      case ir::Op::cast:
        return request.kind == ir::Kind::boolean ? map_elements<T, truth, 1>
                                                 : map_elements<T, convert<T, Integer>, 1>;
      default: return nullptr;
    }
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

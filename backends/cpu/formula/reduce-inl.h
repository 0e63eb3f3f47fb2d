// The steps that reduce each row of one tile. The evaluator combines tiles pairwise.

#if defined(SPOOL_CPU_FORMULA_REDUCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_FORMULA_REDUCE_INL_H
#undef SPOOL_CPU_FORMULA_REDUCE_INL_H
#else
#define SPOOL_CPU_FORMULA_REDUCE_INL_H
#endif

#include <limits>

#include "spool/backends/cpu/formula/arithmetic-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

// A reduction names its identity, how to fold in the vector at a position, and how to merge two
// partial results and the lanes of one.

template <class T>
struct Sum {
  static constexpr T identity = 0;
  const T* a;
  const T* b;

  template <class D, class V>
  HWY_INLINE V fold(D d, V total, std::int64_t i) const {
    return hn::Add(total, hn::LoadU(d, a + i));
  }
  template <class D, class V>
  static HWY_INLINE V merge(D, V x, V y) {
    return hn::Add(x, y);
  }
  template <class D, class V>
  static HWY_INLINE T merge_lanes(D d, V x) {
    return hn::GetLane(hn::SumOfLanes(d, x));
  }
};

template <class T>
struct Dot : Sum<T> {
  template <class D, class V>
  HWY_INLINE V fold(D d, V total, std::int64_t i) const {
    return hn::MulAdd(hn::LoadU(d, this->a + i), hn::LoadU(d, this->b + i), total);
  }
};

template <class T, ir::Op Which>
struct Extreme {
  static constexpr bool is_max = Which == ir::Op::max;
  static constexpr T identity =
      is_max ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::infinity();
  const T* a;
  const T* b;

  template <class D, class V>
  HWY_INLINE V fold(D d, V best, std::int64_t i) const {
    return merge(d, hn::LoadU(d, a + i), best);
  }
  template <class D, class V>
  static HWY_INLINE V merge(D d, V x, V y) {
    return is_max ? Math<D>::maximum(d, x, y) : Math<D>::minimum(d, x, y);
  }
  template <class D, class V>
  static HWY_INLINE T merge_lanes(D d, V x) {
    if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<T>::quiet_NaN();
    return hn::GetLane(is_max ? hn::MaxOfLanes(d, x) : hn::MinOfLanes(d, x));
  }
};

/// Folds `count` vectors that lie `stride` apart, in four chains so that they overlap in time.
template <class D, class Reduction>
HWY_INLINE auto fold_vectors(D d, const Reduction& reduction, std::int64_t start,
                             std::int64_t count, std::int64_t stride) {
  auto first = hn::Set(d, Reduction::identity);
  if (count >= 4) {
    auto second = first;
    auto third = first;
    auto fourth = first;
    for (; count >= 4; count -= 4, start += 4 * stride) {
      first = reduction.fold(d, first, start);
      second = reduction.fold(d, second, start + stride);
      third = reduction.fold(d, third, start + 2 * stride);
      fourth = reduction.fold(d, fourth, start + 3 * stride);
    }
    first =
        reduction.merge(d, reduction.merge(d, first, second), reduction.merge(d, third, fourth));
  }
  for (; count > 0; --count, start += stride) first = reduction.fold(d, first, start);
  return first;
}

template <class T, class Reduction>
void reduce_reals(const Step& step, Frame& frame) {
  Reduction reduction{};
  reduction.a = static_cast<const T*>(frame.registers[step.arguments[0]].data);
  if (step.arguments[1] >= 0)
    reduction.b = static_cast<const T*>(frame.registers[step.arguments[1]].data);
  T* result = claim<T>(step, frame);
  const std::int64_t lines = frame.extent[per_element].lines;
  const std::int64_t width = frame.extent[per_element].width;

  if (frame.rows_are_lanes) {
    return for_lanes<T>(width, [&](auto d, std::int64_t i) HWY_ATTR {
      hn::StoreU(fold_vectors(d, reduction, i, lines, width), d, result + i);
    });
  }
  with_widest<T>(width, [&](auto d) HWY_ATTR {
    // The last vector of a row ends with the row, and the lanes that it has seen before are masked.
    const std::int64_t lanes = lanes_of(d);
    const auto seen = hn::FirstN(d, lanes - width % lanes);
    for (std::int64_t n = 0; n < lines; ++n) {
      auto total = fold_vectors(d, reduction, n * width, width / lanes, lanes);
      if (width % lanes != 0)
        total = hn::IfThenElse(seen, total, reduction.fold(d, total, (n + 1) * width - lanes));
      result[n] = reduction.merge_lanes(d, total);
    }
  });
}

template <class T, auto Merge, Integer Identity>
void reduce_integers(const Step& step, Frame& frame) {
  const auto* values = static_cast<const Integer*>(frame.registers[step.arguments[0]].data);
  Integer* result = claim<T, Integer>(step, frame);
  const auto [lines, width, count] = frame.extent[per_element];
  std::fill_n(result, frame.extent[per_row].count, Identity);
  for (std::int64_t n = 0; n < lines; ++n, values += width) {
    if (frame.rows_are_lanes) {
      for (std::int64_t i = 0; i < width; ++i) result[i] = Merge(result[i], values[i]);
    } else {
      Integer total = Identity;
      for (std::int64_t i = 0; i < width; ++i) total = Merge(total, values[i]);
      result[n] = total;
    }
  }
}

template <class T>
Kernel find_reduction(const KernelRequest& request) {
  using Limits = std::numeric_limits<Integer>;
  if (request.action == Action::dot) return reduce_reals<T, Dot<T>>;
  const bool on_integers = request.kind == ir::Kind::integer;
  switch (request.op) {
    case ir::Op::sum:
      return on_integers ? reduce_integers<T, IntegerSteps<T>::add, 0> : reduce_reals<T, Sum<T>>;
    case ir::Op::max:
      return on_integers ? reduce_integers<T, IntegerSteps<T>::maximum, Limits::min()>
                         : reduce_reals<T, Extreme<T, ir::Op::max>>;
    case ir::Op::min:
      return on_integers ? reduce_integers<T, IntegerSteps<T>::minimum, Limits::max()>
                         : reduce_reals<T, Extreme<T, ir::Op::min>>;
    default: return nullptr;
  }
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The steps that reduce each row of one tile. sweep.cpp combines tiles pairwise.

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

// A reduction names its identity, how to fold in its arguments' next vectors, and how to merge two
// partial results and the lanes of one.

template <class T>
struct Sum {
  static constexpr T identity = 0;

  template <class D, class V>
  static HWY_INLINE V fold(D d, V total, const T* a, const T* /*b*/) {
    return hn::Add(total, hn::LoadU(d, a));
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
  static HWY_INLINE V fold(D d, V total, const T* a, const T* b) {
    return hn::MulAdd(hn::LoadU(d, a), hn::LoadU(d, b), total);
  }
};

template <class T, ir::Op Which>
struct Extreme {
  static constexpr bool is_max = Which == ir::Op::max;
  static constexpr T identity =
      is_max ? -std::numeric_limits<T>::infinity() : std::numeric_limits<T>::infinity();

  template <class D, class V>
  static HWY_INLINE V fold(D d, V best, const T* a, const T* /*b*/) {
    return merge(d, hn::LoadU(d, a), best);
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

/// Vectors that lie `stride` apart.
template <class T>
struct Run {
  const T* next;
  std::int64_t stride;
  HWY_INLINE const T* take() { return std::exchange(next, next + stride); }
};

/// Folds `count` vectors in four chains, so that they overlap in time.
template <class Reduction, class D, class T>
HWY_INLINE auto fold_vectors(D d, Run<T> a, Run<T> b, std::int64_t count) {
  auto first = hn::Set(d, Reduction::identity);
  if (count >= 4) {
    auto second = first;
    auto third = first;
    auto fourth = first;
    for (; count >= 4; count -= 4) {
      first = Reduction::fold(d, first, a.take(), b.take());
      second = Reduction::fold(d, second, a.take(), b.take());
      third = Reduction::fold(d, third, a.take(), b.take());
      fourth = Reduction::fold(d, fourth, a.take(), b.take());
    }
    first =
        Reduction::merge(d, Reduction::merge(d, first, second), Reduction::merge(d, third, fourth));
  }
  for (; count > 0; --count) first = Reduction::fold(d, first, a.take(), b.take());
  return first;
}

template <class T, class Reduction>
void reduce_reals(const Step& step, Frame& frame) {
  const Register a = frame.registers[step.arguments[0]];
  const Register b = frame.registers[step.arguments[step.arguments[1] >= 0 ? 1 : 0]];
  T* result = claim<T>(step, frame);
  const std::int64_t lines = frame.extent[per_element].lines;
  const std::int64_t width = frame.extent[per_element].width;
  const auto at = [width](const Register& x, std::int64_t line, std::int64_t lane) {
    return static_cast<const T*>(x.data) + line * x.pitch(width) + lane * x.advance;
  };

  if (frame.rows_are_lanes) {
    return for_lanes<T>(width, [&](auto d, std::int64_t i) HWY_ATTR {
      hn::StoreU(fold_vectors<Reduction>(d, Run<T>{at(a, 0, i), a.pitch(width)},
                                         Run<T>{at(b, 0, i), b.pitch(width)}, lines),
                 d, result + i);
    });
  }
  with_widest<T>(width, [&](auto d) HWY_ATTR {
    // The last vector of a row ends with the row, and the lanes that it has seen before are masked.
    const std::int64_t lanes = lanes_of(d);
    const auto seen = hn::FirstN(d, lanes - width % lanes);
    for (std::int64_t n = 0; n < lines; ++n) {
      auto total = fold_vectors<Reduction>(d, Run<T>{at(a, n, 0), a.advance * lanes},
                                           Run<T>{at(b, n, 0), b.advance * lanes}, width / lanes);
      if (width % lanes != 0) {
        const std::int64_t last = width - lanes;
        total =
            hn::IfThenElse(seen, total, Reduction::fold(d, total, at(a, n, last), at(b, n, last)));
      }
      result[n] = Reduction::merge_lanes(d, total);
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

// The loops that every element-wise step is made of.

#if defined(SPOOL_CPU_FORMULA_STEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_FORMULA_STEP_INL_H
#undef SPOOL_CPU_FORMULA_STEP_INL_H
#else
#define SPOOL_CPU_FORMULA_STEP_INL_H
#endif

#include <algorithm>
#include <tuple>

#include "spool/backends/cpu/formula/kernels.h"
#include "spool/backends/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

using Integer = std::int64_t;

// Throughout, T is the recipe's real type. It sets the number of lanes, for integers too.

/// The operand's own memory, if this tile of it can be used as a buffer; else null.
template <class T, class Element>
HWY_INLINE Element* as_buffer(const Cursor& cursor, const Extent& extent) {
  const bool usable = extent.count % lanes_of(Full<T>()) == 0 && cursor.is_flat(extent);
  return usable ? static_cast<Element*>(cursor.data) + cursor.offset : nullptr;
}

/// Where a step puts its result. Call it after reading the arguments' registers.
template <class T, class Element = T>
HWY_INLINE Element* claim(const Step& step, Frame& frame) {
  Element* result = step.cursor < 0 ? nullptr
                                    : as_buffer<T, Element>(frame.cursors[step.cursor],
                                                            frame.extent[step.cadence]);
  if (result == nullptr) result = static_cast<Element*>(frame.buffer_of(step));
  frame.registers[step.result] = {result, step.cadence == uniform ? 0 : 1};
  return result;
}

/// Walks through an argument, one vector at a time.
template <class T, class Element = T>
class Reader {
 public:
  HWY_INLINE Reader(const Step& step, const Frame& frame, int argument)
      : next_(static_cast<const Element*>(frame.registers[step.arguments[argument]].data)),
        stride_(frame.registers[step.arguments[argument]].advance * lanes_of(Full<T>())),
        skip_(frame.registers[step.arguments[argument]].skip) {}
  HWY_INLINE const Element* take() { return std::exchange(next_, next_ + stride_); }
  HWY_INLINE void end_line() { next_ += skip_; }
  HWY_INLINE std::int64_t skip() const { return skip_; }

 private:
  const Element* next_;
  std::int64_t stride_;
  std::int64_t skip_;
};

/// Calls `body(position, addresses...)` for each vector of a tile, which is one long line unless an
/// argument skips.
template <class T, class Body, class... Readers>
HWY_INLINE void for_each_vector(const Extent& extent, const Body& body, Readers... readers) {
  const std::int64_t count = extent.count;
  // As for numbers and short rows, where setting the loops up would take longer than the work.
  if (count > 0 && count <= lanes_of(Full<T>())) return body(0, readers.take()...);
  const std::int64_t width = (readers.skip() | ...) == 0 ? count : extent.width;
  for (std::int64_t i = 0; i < count; (readers.end_line(), ...)) {
    const std::int64_t end = i + width;
#pragma GCC unroll 2
    for (; i < end; i += lanes_of(Full<T>())) body(i, readers.take()...);
  }
}

template <class T, auto Function, class... Readers>
HWY_INLINE void map_vectors_of(const Step& step, Frame& frame, Readers... readers) {
  T* result = claim<T>(step, frame);
  const auto compute = [result](std::int64_t i, const auto*... arguments) HWY_ATTR
      __attribute__((always_inline)) {
        const Full<T> d;
        hn::StoreU(Function(d, hn::LoadU(d, arguments)...), d, result + i);
      };
  for_each_vector<T>(frame.extent[step.cadence], compute, readers...);
}

template <class T>
using Vector = hn::Vec<Full<T>>;

/// The step that applies `Function(d, vectors...)` to the arguments `N`.
template <class T, auto Function, int... N>
void map_vectors(const Step& step, Frame& frame) {
  map_vectors_of<T, Function>(step, frame, Reader<T>(step, frame, N)...);
}

template <class T, auto Function, class Result, class... Elements, std::size_t... N>
HWY_INLINE void map_elements_of(const Step& step, Frame& frame, Result (*)(Elements...),
                                std::index_sequence<N...>) {
  const std::tuple readers{Reader<T, Elements>(step, frame, N)...};
  Result* result = claim<T, Result>(step, frame);
  const auto compute = [result](std::int64_t i, const Elements*... arguments) HWY_ATTR
      __attribute__((always_inline)) {
        const std::int64_t lanes = lanes_of(Full<T>());
        std::array<Result, hn::MaxLanes(Full<T>())> values;
        for (std::int64_t lane = 0; lane < lanes; ++lane)
          values[lane] = Function(arguments[lane]...);
        std::copy_n(values.begin(), lanes, result + i);
      };
  for_each_vector<T>(frame.extent[step.cadence], compute, std::get<N>(readers)...);
}

/// The same for a function of single elements, left to the compiler to vectorize. It serves
/// integers, which are wider than T's lanes and for which Highway 1.0 lacks most operations.
template <class T, auto Function, std::size_t Arity>
void map_elements(const Step& step, Frame& frame) {
  map_elements_of<T, Function>(step, frame, Function, std::make_index_sequence<Arity>());
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

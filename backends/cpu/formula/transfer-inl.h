// The steps that move values: between memory and registers, and from one cadence to a finer one.

#if defined(SPOOL_CPU_FORMULA_TRANSFER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_FORMULA_TRANSFER_INL_H
#undef SPOOL_CPU_FORMULA_TRANSFER_INL_H
#else
#define SPOOL_CPU_FORMULA_TRANSFER_INL_H
#endif

#include <hwy/cache_control.h>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/elements.h"
#include "spool/backends/cpu/formula/step-inl.h"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

template <class Element>
HWY_INLINE void fill_line(Element value, Element* target, std::int64_t count) {
  for_lanes<Element>(count, [&](auto d, std::int64_t i)
                                HWY_ATTR { hn::StoreU(hn::Set(d, value), d, target + i); });
}

template <class From, class To>
HWY_INLINE void copy_line(const From* source, To* target, std::int64_t count) {
  if constexpr (std::is_same_v<From, To>) {
    for_lanes<To>(count, [&](auto d, std::int64_t i)
                             HWY_ATTR { hn::StoreU(hn::LoadU(d, source + i), d, target + i); });
  } else {
    for (std::int64_t i = 0; i < count; ++i) target[i] = convert<To>(source[i]);
  }
}

/// Whether converting between these goes between f32 and f64, which the processor takes for
/// arithmetic. A cast must keep denormals even where a plan has fused it with a formula that
/// flushes.
template <class A, class B>
constexpr bool changes_precision = (std::is_same_v<A, double> && !std::is_integral_v<B>) !=
                                   (std::is_same_v<B, double> && !std::is_integral_v<A>);

/// Keeps denormals while `From` is converted to `To`, if that needs a mode.
template <class From, class To>
HWY_INLINE auto exact_conversions() {
  if constexpr (changes_precision<From, To>) {
    return DenormalScope(Denormals::keep);
  } else {
    return nullptr;
  }
}

/// A flat tile as one line, which makes for longer loops.
HWY_INLINE Extent joined(const Cursor& cursor, const Extent& extent) {
  return cursor.is_flat(extent) ? Extent{1, extent.count, extent.count} : extent;
}

template <class Stored, class Element>
HWY_NOINLINE void read_tile(const Cursor& cursor, const Extent& extent, Element* target) {
  const auto [lines, width, count] = joined(cursor, extent);
  const Stored* first = static_cast<const Stored*>(cursor.data) + cursor.offset;
  const std::int64_t line_stride = cursor.line_stride;
  const std::int64_t lane_stride = cursor.is_flat(extent) ? 1 : cursor.lane_stride;
  if (count == 0) return;
  [[maybe_unused]] const auto mode = exact_conversions<Stored, Element>();
  if (lane_stride == 1) {
    for (std::int64_t n = 0; n < lines; ++n)
      copy_line(first + n * line_stride, target + n * width, width);
  } else if (lane_stride == 0) {
    for (std::int64_t n = 0; n < lines; ++n)
      fill_line(convert<Element>(first[n * line_stride]), target + n * width, width);
  } else {
    for (std::int64_t n = 0; n < lines; ++n) {
      for (std::int64_t i = 0; i < width; ++i)
        target[n * width + i] = convert<Element>(first[n * line_stride + i * lane_stride]);
    }
  }
}

/// Makes one vector of `value` stand for a whole tile.
template <class T, class Element>
HWY_INLINE void set_everywhere(const Step& step, Frame& frame, Element value) {
  auto* result = static_cast<Element*>(frame.buffer_of(step));
  fill_line(value, result, lanes_of(Full<T>()));
  frame.registers[step.result] = {result, 0};
}

/// Makes a register of a tile whose lines are contiguous or constant, without writing it out. It
/// returns false if that cannot be done.
template <class T>
HWY_INLINE bool try_by_lines(const Step& step, Frame& frame, const Cursor& cursor) {
  const Full<T> d;
  const std::int64_t lanes = lanes_of(d);
  const auto [lines, width, count] = frame.extent[step.cadence];
  if (width % lanes != 0 || count == 0) return false;
  const T* first = static_cast<const T*>(cursor.data) + cursor.offset;
  const std::int64_t line_stride = cursor.line_stride;
  if (cursor.lane_stride == 1) {
    frame.registers[step.result] = {first, 1, line_stride - width};
  } else if (cursor.lane_stride == 0) {
    // At the end of the buffer, where a result that takes it over reaches each only after its use.
    T* vectors = static_cast<T*>(frame.buffer_of(step)) + count - lines * lanes;
    for (std::int64_t n = 0; n < lines; ++n)
      hn::StoreU(hn::Set(d, first[n * line_stride]), d, vectors + n * lanes);
    frame.registers[step.result] = {vectors, 0, lanes};
  }
  return cursor.lane_stride == 0 || cursor.lane_stride == 1;
}

/// For registers of `Element`: T or Integer.
template <class T, class Element>
struct TransferSteps {
  static void constant(const Step& step, Frame& frame) {
    const Scalar& value = step.constant;
    set_everywhere<T>(
        step, frame,
        value.is_integer() ? convert<Element>(value.integer()) : convert<Element>(value.real()));
  }

  static void row_size(const Step& step, Frame& frame) {
    set_everywhere<T>(step, frame, frame.row_size);
  }

  /// The cursor's offsets are the indices themselves.
  static void index_in_row(const Step& step, Frame& frame) {
    const Cursor cursor = frame.cursors[step.cursor];
    const Extent extent = frame.extent[step.cadence];
    auto* result = static_cast<Integer*>(frame.buffer_of(step));
    frame.registers[step.result] = {result, 1};
    for (std::int64_t n = 0; n < extent.lines; ++n, result += extent.width) {
      for (std::int64_t i = 0; i < extent.width; ++i)
        result[i] = cursor.offset + n * cursor.line_stride + i * cursor.lane_stride;
    }
    if (step.cadence == uniform) set_everywhere<T>(step, frame, Integer{0});
  }

  template <class Stored>
  static void load(const Step& step, Frame& frame) {
    const Cursor& cursor = frame.cursors[step.cursor];
    const Extent& extent = frame.extent[step.cadence];
    if (step.cadence == uniform) {
      Element value = convert<Element>(*static_cast<const Stored*>(cursor.data));
      // Only a zero can have been flushed, and changing the mode for every number would be slow.
      if (changes_precision<Stored, Element> && value == 0)
        read_tile<Stored>({cursor.data, 0, 1, 1}, {1, 1, 1}, &value);
      return set_everywhere<T>(step, frame, value);
    }
    Element* result =
        std::is_same_v<Stored, Element> ? as_buffer<T, Element>(cursor, extent) : nullptr;
    if (result == nullptr) {
      if (std::is_same_v<Stored, T> && try_by_lines<T>(step, frame, cursor)) return;
      result = static_cast<Element*>(frame.buffer_of(step));
      read_tile<Stored>(cursor, extent, result);
    }
    frame.registers[step.result] = {result, 1};
  }

  template <class Stored>
  static void store(const Step& step, Frame& frame) {
    const Cursor& cursor = frame.cursors[step.cursor];
    const Register& source = frame.registers[step.arguments[0]];
    Stored* first = static_cast<Stored*>(cursor.data) + cursor.offset;
    if (source.data != first) write_tile(source, cursor, frame.extent[step.cadence], first);
  }

  template <class Stored>
  static HWY_NOINLINE void write_tile(const Register& value, const Cursor& cursor,
                                      const Extent& extent, Stored* first) {
    const auto [lines, width, count] = value.skip == 0 ? joined(cursor, extent) : extent;
    const auto* source = static_cast<const Element*>(value.data);
    const std::int64_t advance = value.advance;
    const std::int64_t pitch = value.pitch(width);
    const std::int64_t line_stride = cursor.line_stride;
    const std::int64_t lane_stride = cursor.is_flat(extent) ? 1 : cursor.lane_stride;
    [[maybe_unused]] const auto mode = exact_conversions<Element, Stored>();
    for (std::int64_t n = 0; n < lines; ++n, source += pitch) {
      if (lane_stride == 1 && advance == 1) {
        copy_line(source, first + n * line_stride, width);
      } else {
        for (std::int64_t i = 0; i < width; ++i)
          first[n * line_stride + i * lane_stride] = convert<Stored>(source[i * advance]);
      }
    }
  }

  /// An ordinary store first reads the line that it overwrites. This one does not, but it needs
  /// whole, aligned cache lines.
  static void stream(const Step& step, Frame& frame) {
    const Cursor& cursor = frame.cursors[step.cursor];
    const auto [lines, width, count] = joined(cursor, frame.extent[step.cadence]);
    Element* first = static_cast<Element*>(cursor.data) + cursor.offset;
    const std::int64_t line_stride = lines == 1 ? 0 : cursor.line_stride;
    const auto misalignment =
        reinterpret_cast<std::uintptr_t>(first) | (width | line_stride) * sizeof(Element);
    if (cursor.lane_stride != 1 || misalignment % 64 != 0 ||
        frame.registers[step.arguments[0]].skip != 0)
      return store<Element>(step, frame);
    const Full<Element> d;
    const auto* source = static_cast<const Element*>(frame.registers[step.arguments[0]].data);
    for (std::int64_t n = 0; n < lines; ++n, source += width) {
      for (std::int64_t i = 0; i < width; i += lanes_of(d))
        hn::Stream(hn::LoadU(d, source + i), d, first + n * line_stride + i);
    }
  }

  /// Reads a value of each row as a tile.
  static Cursor over_rows(const Register& source, const Frame& frame) {
    const std::int64_t lane_stride = frame.rows_are_lanes ? 1 : 0;
    return {const_cast<void*>(source.data), 0, 1 - lane_stride, lane_stride};
  }

  static void spread_fully(const Step& step, Frame& frame) {
    const Register source = frame.registers[step.arguments[0]];
    const Extent& extent = frame.extent[step.cadence];
    Element* result = claim<T, Element>(step, frame);
    if (source.advance == 0)
      return fill_line(*static_cast<const Element*>(source.data), result, extent.count);
    read_tile<Element>(over_rows(source, frame), extent, result);
  }

  static void spread(const Step& step, Frame& frame) {
    const Register source = frame.registers[step.arguments[0]];
    if (frame.extent[per_element].lines != 1) {
      const bool is_real = std::is_same_v<Element, T> && source.advance == 1;
      if (!is_real || !try_by_lines<T>(step, frame, over_rows(source, frame)))
        spread_fully(step, frame);
    } else if (frame.rows_are_lanes) {
      frame.registers[step.result] = source;
    } else {
      set_everywhere<T>(step, frame, *static_cast<const Element*>(source.data));
    }
  }

  /// The cursor's offsets are the numbers of the rows.
  static void require(const Step& step, Frame& frame) {
    const auto* met = static_cast<const T*>(frame.registers[step.arguments[0]].data);
    const Register shown = frame.registers[step.arguments[1]];
    const Extent& extent = frame.extent[step.cadence];
    int unmet = 0;
    for (std::int64_t i = 0; i < extent.count; ++i) unmet |= static_cast<int>(met[i] == 0);
    Cursor rows = frame.cursors[step.cursor];
    if (step.cadence == per_row && !frame.rows_are_lanes) rows.lane_stride = rows.line_stride;
    for (std::int64_t i = 0; unmet != 0 && i < extent.count; ++i) {
      const std::int64_t row =
          rows.offset + i / extent.width * rows.line_stride + i % extent.width * rows.lane_stride;
      if (met[i] != 0 || (frame.failure.row >= 0 && frame.failure.row <= row)) continue;
      const std::int64_t place = i * shown.advance + i / extent.width * shown.skip;
      frame.failure = {row, step.message, static_cast<const Element*>(shown.data)[place]};
    }
  }

  template <class Stored>
  static Kernel find_for(Action action) {
    if (action == Action::load) return load<Stored>;
    return action == Action::stream && std::is_same_v<Stored, Element> ? stream : store<Stored>;
  }

  static Kernel find_for_memory(const KernelRequest& request) {
    if constexpr (std::is_integral_v<Element>) {
      if (request.dtype == DType::u8) return find_for<std::uint8_t>(request.action);
      if (request.dtype == DType::i32) return find_for<std::int32_t>(request.action);
      return find_for<Integer>(request.action);
    } else {
      if (request.dtype == DType::boolean) return find_for<Bool>(request.action);
      if (request.dtype == DType::f16) return find_for<F16>(request.action);
      if (request.dtype == DType::bf16) return find_for<Bf16>(request.action);
      if (request.dtype == DType::f32) return find_for<float>(request.action);
      return find_for<double>(request.action);
    }
  }

  static Kernel find(const KernelRequest& request) {
    switch (request.action) {
      case Action::load:
      case Action::store:
      case Action::stream: return find_for_memory(request);
      case Action::spread: return spread;
      case Action::spread_fully: return spread_fully;
      default: break;
    }
    switch (request.op) {
      case ir::Op::constant: return constant;
      case ir::Op::row_size: return row_size;
      case ir::Op::index_in_row: return index_in_row;
      case ir::Op::require: return require;
      default: return nullptr;
    }
  }
};

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

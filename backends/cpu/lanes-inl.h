// Loops over any number of elements, for Highway 1.0, which has no partial loads or stores.
// Like every -inl.h file here, it is included once for each Highway target.

#if defined(SPOOL_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_CPU_LANES_INL_H
#undef SPOOL_CPU_LANES_INL_H
#else
#define SPOOL_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The widest vector that kernels use: a cache line.
template <class T>
using Full = hn::CappedTag<T, 64 / sizeof(T)>;

template <class D>
HWY_INLINE std::int64_t lanes_of(D d) {
  return static_cast<std::int64_t>(hn::Lanes(d));
}

enum class Cache : std::uint8_t { first, second };

/// Asks for a cache line. GCC takes a function that does nothing else for dead code, so this also
/// has an empty statement that it must keep.
template <Cache Into = Cache::first>
HWY_INLINE void fetch(const void* address) {
  __builtin_prefetch(address, 0, Into == Cache::first ? 3 : 2);
  asm volatile("");
}

/// Covers 0 .. `count` exactly, with calls of `body(d, start)` on ever narrower vectors.
template <class T, class Body>
HWY_INLINE void for_lanes(std::int64_t count, const Body& body) {
  const Full<T> full;
  const hn::CappedTag<T, 16 / sizeof(T)> narrow;
  std::int64_t i = 0;
  for (; i + lanes_of(full) <= count; i += lanes_of(full)) body(full, i);
  for (; i + lanes_of(narrow) <= count; i += lanes_of(narrow)) body(narrow, i);
  for (; i < count; ++i) body(hn::CappedTag<T, 1>(), i);
}

/// Calls `body(d)` with the widest vector that is not longer than `count`.
template <class T, class Body>
HWY_INLINE void with_widest(std::int64_t count, const Body& body) {
  const hn::CappedTag<T, 16 / sizeof(T)> narrow;
  if (count >= lanes_of(Full<T>())) return body(Full<T>());
  if (count >= lanes_of(narrow)) return body(narrow);
  body(hn::CappedTag<T, 1>());
}

}  // namespace spool::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

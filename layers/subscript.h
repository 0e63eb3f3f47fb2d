#pragma once

#include <concepts>
#include <optional>

#include "spool/core/tensor/tensor.h"

namespace spool {

/// What `x[{...}]` takes of one axis. Axes that are left over at the end are taken whole.
class Subscript {
 public:
  /// `{}` is the whole axis, as Python's `:`.
  constexpr Subscript() = default;
  /// One position, without the axis. A negative one counts from the end.
  template <std::integral Index>
  constexpr Subscript(Index index) : kind_(Kind::position), start_(index) {}
  /// As Python's `start:end:step`, with `{}` for an open end: `{1, {}}` is `1:`.
  constexpr Subscript(std::optional<std::int64_t> start, std::optional<std::int64_t> end,
                      std::int64_t step = 1)
      : start_(start), end_(end), step_(step) {}

  /// As many whole axes as the others leave, as Python's `...`.
  static const Subscript ellipsis;
  /// A new axis of size 1, as Python's `None`.
  static const Subscript new_axis;

 private:
  friend class Tensor;

  enum class Kind : std::uint8_t { range, position, rest, added };
  explicit constexpr Subscript(Kind kind) : kind_(kind) {}

  Kind kind_ = Kind::range;
  std::optional<std::int64_t> start_;
  std::optional<std::int64_t> end_;
  std::int64_t step_ = 1;
};

}  // namespace spool

#pragma once

#include "spool/core/formula/value.h"
#include "spool/core/layer/info.h"

namespace spool::detail {

/// A layer from `data` to an `output` that may overwrite it.
constexpr LayerInfo unary(std::string_view name, std::string_view description) {
  return {.name = name, .description = description, .inputs = {Port("data").in_place()}};
}

/// The same from `lhs` and `rhs`.
constexpr LayerInfo binary(std::string_view name, std::string_view description) {
  return {.name = name,
          .description = description,
          .inputs = {Port("lhs").in_place(), Port("rhs").in_place()}};
}

/// `result`, or 0 where `factor` is 0. For a product with `factor` whose other part may be infinite
/// or NaN there, as the slope of a branch that `where` did not select may be.
inline Value unless_zero(Value factor, Value result) { return select(factor == 0, 0, result); }
inline Value times_or_zero(Value factor, Value other) {
  return unless_zero(factor, factor * other);
}

}  // namespace spool::detail

#pragma once

#include "spool/layers/composing.h"
#include "spool/layers/loss.h"
#include "spool/layers/reduction.h"

namespace spool::detail {

/// What `reduction` makes of a loss's terms, rounded to `dtype`.
inline Tensor reduced(const Tensor& terms, Reduction reduction, DType dtype) {
  if (reduction == Reduction::none) return cast(terms, dtype);
  return cast(reduction == Reduction::sum ? sum(terms) : mean(terms), dtype);
}

}  // namespace spool::detail

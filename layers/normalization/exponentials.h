#pragma once

#include "spool/layers/reduction/rescaling.h"

namespace spool::detail {

/// exp(x) along a row, scaled so that it cannot overflow: the part of a formula that softmax and
/// its relatives share. A row that is all minus infinity has probabilities 0, not NaN, and entries
/// at plus infinity share all of the probability evenly.
struct Exponentials {
  explicit Exponentials(Value x)
      : offset(select(max(x) == -infinity, 0, max(x))),
        shifted(select(x == offset, 0, x - offset)),
        terms(exp(shifted)),
        total(sum(terms)) {}

  Value probabilities() const { return terms * select(total == 0, 0, 1 / total); }
  Value log_probabilities() const { return shifted - select(total == 0, 0, log(total)); }
  Value log_total() const { return offset + log(total); }

  Value offset;
  Value shifted;
  Value terms;
  Value total;
};

}  // namespace spool::detail

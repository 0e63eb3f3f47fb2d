#pragma once

#include <vector>

#include "spool/backends/cuda/formula/signature.h"

namespace spool::detail::cuda {

/// A call's schedule, with what printing its kernel and launching it must agree on.
struct Outline : Schedule {
  Outline(const Formula& formula, const Signature& call_signature);

  /// The checks of whole rows, which are all made at the end.
  std::vector<int> row_checks() const;
  /// Whether the kernel stores or checks anything at this cadence after the last reduction.
  bool finishes_at(Cadence cadence) const;

  Signature signature;
  unsigned tensors = 0;  ///< the cursors whose memory is touched
  int reduction_count = 0;
  int reducing_stages = 0;
  Cadence packed_cadence = Cadence::uniform;  ///< of the operands that set the width
  int width = 0;                              ///< of a pack: as many elements as fit in 16 bytes
};

}  // namespace spool::detail::cuda

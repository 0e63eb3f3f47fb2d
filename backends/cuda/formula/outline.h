#pragma once

#include <set>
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
  /// The outputs whose elements are stored in a stage.
  std::vector<Output> stored_in(int stage) const;
  /// The values that are computed for each element in a stage.
  std::set<int> terms(int stage) const;

  /// One of the launches that a call takes.
  struct Launch {
    int stage;
    bool has_layers;   ///< else one block finishes each row
    unsigned tensors;  ///< the cursors whose memory it touches
  };
  /// Those of a call whose rows are each shared by so many blocks.
  std::span<const Launch> launches(int layers) const {
    return layers == 1 ? std::span(all_launches).first(1) : std::span(all_launches).subspan(1);
  }

  Signature signature;
  unsigned tensors = 0;  ///< the cursors whose memory is touched
  int reduction_count = 0;
  int reducing_stages = 0;
  int storing_stage = 0;                      ///< of the outputs that have a value for each element
  Cadence packed_cadence = Cadence::uniform;  ///< of the operands that set the width
  int width = 0;                              ///< of a pack: as many elements as fit in 16 bytes
  std::vector<Launch> all_launches;           ///< one for all stages, and then one for each
};

}  // namespace spool::detail::cuda

#pragma once

// The headers of this folder are compiled by NVRTC too, which has no standard library.

namespace spool::detail::cuda {

using Integer = long long;
using Word = unsigned long long;

inline constexpr int warp_size = 32;
inline constexpr int block_size = 256;

/// The first fault that a stream's kernels have found. All zeros stands for none.
///
/// Many threads of a call may fail at once, and the one of least rank must win without a lock. So
/// each offers the 64 bits that it wants to show in four pieces, every one beside its rank.
struct FaultRecord {
  static constexpr int piece_bits = 16;
  static constexpr int piece_count = 4;

  Word call;
  int site;
  Integer size;              // of a row, or of the axis that is indexed
  Word pieces[piece_count];  // the complement of the rank, and below it the piece
};

/// Where a kernel reports, and as what.
struct Reporter {
  FaultRecord* record;
  Word call;  // 0 for one that cannot fail
  int site;
};

}  // namespace spool::detail::cuda

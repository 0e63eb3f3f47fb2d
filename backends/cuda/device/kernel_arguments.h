#pragma once

// What the kernels of kernels.cu are told.

#include "spool/backends/cuda/device/fault_record.h"

namespace spool::detail::cuda {

struct CheckPositions {
  const Integer* positions;
  Integer count;
  Integer size;
  Reporter reporter;
};

/// Merges every `runs` sorted runs of `length` positions into one, and keeps equal ones in order.
struct MergeRuns {
  const Integer* positions;
  const Integer* origins;  // where each position first stood; null if it still does
  Integer* merged_positions;
  Integer* merged_origins;
  Integer count;
  Integer length;
  Integer runs;
};

/// `starts[p]`, for `p` up to and with `size`, is how many of the sorted positions are below `p`.
struct FindStarts {
  const Integer* positions;
  Integer* starts;
  Integer count;
  Integer size;
};

/// From a contiguous [outer, sources, inner] to a contiguous [outer, targets, inner].
struct MoveRows {
  /// The most outer rows that a thread takes, so that it reads its indices once for all of them.
  static constexpr int most_depth = 8;
  /// The shared memory of the kernels that stage their sources.
  static constexpr int staged_bytes = 32 << 10;

  const void* source;
  void* target;
  const Integer* index;   // the source of each target, or of each entry of the lists
  const Integer* starts;  // null to gather; to scatter, where each target's list starts
  const void* scale;      // null for ones
  Integer outer;
  Integer sources;
  Integer targets;
  Integer inner;
  int depth;
  bool adds;
};

struct Fold {
  /// One axis of the image.
  struct Sliding {
    Integer size, places, kernel, stride, padding, dilation;
  };

  const void* columns;
  void* image;  // without gaps
  Integer count;
  Integer batch;
  Integer channels;
  Sliding down;
  Sliding across;
  Integer column_strides[6];
  Integer image_strides[4];
  bool adds;
};

/// Max pooling, or its gradient. All three tensors are without gaps, and have their channels last.
struct Pooling {
  struct Sliding {
    int size, places, kernel, stride, padding, dilation;
  };

  void* image;
  void* pooled;
  int* choice;
  int count;  // of the packs to write
  int packs;  // in a pixel
  Sliding down;
  Sliding across;
  bool adds;
};

struct Draw {
  const Word* state;
  void* target;
  Integer count;
  bool is_real;
};

}  // namespace spool::detail::cuda

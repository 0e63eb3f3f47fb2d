#pragma once

// Checkpoints of a run that has several ranks. All of them make these calls, and see one file.

#include "spool/core/files/checkpoint.h"
#include "spool/core/parallel/ranks.h"

namespace spool {

/// Rank 0 writes its own checkpoint, with its notes. That also gets each tensor in which another
/// rank differs from it, such as a random stream or a batch norm's statistics. Names, shapes and
/// dtypes must be the same on all, but for waiting gradients and optimizers' state. If the file
/// cannot be written, all throw.
void save_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state,
                     const Metadata& notes = {});

/// With as many ranks as saved it, each gets its own state back. With another number, all get rank
/// 0's, and new random streams.
Metadata load_checkpoint(const Ranks& ranks, const Path& path, const TensorMap& state);

namespace detail {
void save_run(const Ranks& ranks, const Path& path, Visit run, const Metadata& notes);
Metadata load_run(const Ranks& ranks, const Path& path, Visit run);
}  // namespace detail

template <Module M>
void save_checkpoint(const Ranks& ranks, const Path& path, M& run, const Metadata& notes = {}) {
  detail::save_run(ranks, path, detail::visited(run), notes);
}

template <Module M>
Metadata load_checkpoint(const Ranks& ranks, const Path& path, M& run) {
  return detail::load_run(ranks, path, detail::visited(run));
}

}  // namespace spool

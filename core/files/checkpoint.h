#pragma once

// A checkpoint is all that a training run needs in order to go on as if it had never stopped. The
// run is a module like any other:
//
//     struct Run {
//       Net net;
//       Adam adam{net};
//       std::int64_t step = 0;
//       void visit(Visitor& v) { v("model", net); v("optimizer", adam); v("step", step); }
//     };

#include "spool/core/files/safetensors.h"

namespace spool {

/// Writes the state, where the runtime's random stream stands, and the caller's notes to one
/// safetensors file. If that fails or is cut short, a file that was at `path` is left whole. Names
/// that start with "spool." are the format's own.
void save_checkpoint(const Path& path, const TensorMap& state, const Metadata& notes = {});

struct LoadCheckpointOptions {
  /// The name of one child of what was saved, such as "model", to load that alone. The random
  /// stream then stays where it is.
  std::string part{};
};

/// Overwrites the state and the random stream in place, and returns the notes. As with `load`, a
/// file that does not fit exactly changes nothing, and the error lists every difference.
Metadata load_checkpoint(const Path& path, const TensorMap& state,
                         const LoadCheckpointOptions& options = {});

/// The notes alone, which may say what to build before loading.
Metadata checkpoint_notes(const Path& path);

namespace detail {

/// Begins the names of what is stored for ranks other than 0, which `load_checkpoint` passes over.
inline constexpr std::string_view other_ranks_prefix = "spool.ranks.";

/// The two halves of `save_checkpoint`.
TensorMap with_random_streams(TensorMap state);
void write_checkpoint(const Path& path, const TensorMap& tensors, const Metadata& notes);

}  // namespace detail

template <Module M>
void save_checkpoint(const Path& path, M& run, const Metadata& notes = {}) {
  save_checkpoint(path, state_of(run), notes);
}

template <Module M>
Metadata load_checkpoint(const Path& path, M& run, const LoadCheckpointOptions& options = {}) {
  return load_checkpoint(path, state_of(run), options);
}

}  // namespace spool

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

#include "spool/core/files/load.h"

namespace spool {

/// Writes the state, where the runtime's random stream stands, and the caller's notes to one
/// safetensors file, with checksums. For the parameters of each optimizer in the state, it also
/// writes the gradients that wait for `step` and what is frozen. If writing fails or is cut short,
/// a file that was at `path` is left whole. Names that start with "spool." are the format's own.
void save_checkpoint(const Path& path, const TensorMap& state, const Metadata& notes = {});

/// For `load_checkpoint`.
struct LoadCheckpointOptions {
  /// The name of one child of what was saved, such as "model", to load that alone. The random
  /// stream, gradients, frozen flags and modes then stay as they are.
  std::string part{};
};

/// Overwrites all that in place, and returns the notes. As with `load`, a file that is damaged or
/// does not fit changes nothing, and the error lists the differences.
Metadata load_checkpoint(const Path& path, const TensorMap& state,
                         const LoadCheckpointOptions& options = {});

/// The notes alone, which may say what to build before loading.
Metadata checkpoint_notes(const Path& path);

namespace detail {

/// Begins the names of what is stored for ranks other than 0, which `load_checkpoint` passes over.
inline constexpr std::string_view other_ranks_prefix = "spool.ranks.";

void save_run(const Path& path, Visit run, const Metadata& notes);
Metadata load_run(const Path& path, Visit run, const LoadCheckpointOptions& options);

// The parts of those that a job of several ranks needs too.
void write_checkpoint(const Path& path, const TensorMap& entries, const Metadata& notes);
EntryNames entries_of_rank_0(const TensorFile& file);
Metadata read_checkpoint(const TensorFile& file, const EntryNames& names, Visit run);

}  // namespace detail

/// If the run has an optimizer, these two also keep the modes that `set_mode` has fixed.
template <Module M>
void save_checkpoint(const Path& path, M& run, const Metadata& notes = {}) {
  detail::save_run(path, detail::visited(run), notes);
}

template <Module M>
Metadata load_checkpoint(const Path& path, M& run, const LoadCheckpointOptions& options = {}) {
  return detail::load_run(path, detail::visited(run), options);
}

}  // namespace spool

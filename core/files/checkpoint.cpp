#include "spool/core/files/checkpoint.h"

#include "spool/core/files/load.h"
#include "spool/core/runtime/runtime.h"

namespace spool {
namespace {

constexpr std::string_view own_prefix = "spool.";
constexpr const char* version_key = "spool.checkpoint_version";
constexpr std::string_view current_version = "1";

template <class Map>
void refuse_own_names(const Map& named) {
  for (const auto& [name, value] : named) {
    if (name.starts_with(own_prefix))
      fail("'{}' cannot be in a checkpoint: names that start with '{}' are taken", name,
           own_prefix);
  }
}

Metadata notes_in(const TensorFile& file) {
  Metadata notes = file.metadata();
  const auto version = notes.extract(version_key);
  if (!version) fail("{} is not a checkpoint: it has no {}", file.path(), version_key);
  if (version.mapped() != current_version) {
    fail("{} is a checkpoint of version {:.20}, and this Spool reads up to version {}", file.path(),
         version.mapped(), current_version);
  }
  return notes;
}

}  // namespace

// A program draws from the current runtime, and its layers from that of their tensors' device.
// Often the two are one.
TensorMap detail::with_random_streams(TensorMap state) {
  refuse_own_names(state);
  Runtime* of_layers = &Runtime::current();
  for (const auto& [name, tensor] : state) {
    if (!tensor.device().is_host()) of_layers = &Runtime::on(tensor.device());
  }
  state["spool.random.program"] = Runtime::current().random().state();
  // Where they are one, as after a move to another device, the second is read and dropped.
  const Tensor& second = of_layers->random().state();
  state["spool.random.layers"] = of_layers != &Runtime::current() ? second : second.clone();
  return state;
}

void detail::write_checkpoint(const Path& path, const TensorMap& tensors, const Metadata& notes) {
  refuse_own_names(notes);
  Metadata metadata = notes;
  metadata[version_key] = current_version;
  save(path, tensors, metadata);
}

void save_checkpoint(const Path& path, const TensorMap& state, const Metadata& notes) {
  detail::write_checkpoint(path, detail::with_random_streams(state), notes);
}

Metadata load_checkpoint(const Path& path, const TensorMap& state,
                         const LoadCheckpointOptions& options) {
  const TensorFile file(path);
  Metadata notes = notes_in(file);
  if (options.part.empty()) {
    detail::load_under(file, "", detail::with_random_streams(state),
                       {.skip = {fmt::format("{}*", detail::other_ranks_prefix)}});
  } else {
    detail::load_under(file, options.part + ".", state);
  }
  return notes;
}

Metadata checkpoint_notes(const Path& path) { return notes_in(TensorFile(path)); }

}  // namespace spool

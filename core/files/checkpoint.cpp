#include "spool/core/files/checkpoint.h"

#include <set>

#include "spool/core/files/checksums.h"
#include "spool/core/files/pieces.h"
#include "spool/core/files/run_state.h"

namespace spool {
namespace {

constexpr const char* version_key = "spool.checkpoint_version";
constexpr int current_version = 2;

int version_of(const TensorFile& file) {
  const auto found = file.metadata().find(version_key);
  if (found == file.metadata().end())
    fail("{} is not a checkpoint: it has no {}", file.path(), version_key);
  if (found->second == "1") return 1;
  if (found->second != std::to_string(current_version)) {
    fail("{} is a checkpoint of version {:.20}, and this Spool reads up to version {}", file.path(),
         found->second, current_version);
  }
  if (!file.metadata().contains(detail::checksums_key))
    fail("{} is damaged: it has no {}", file.path(), detail::checksums_key);
  return current_version;
}

Metadata notes_in(const TensorFile& file) {
  version_of(file);
  Metadata notes = file.metadata();
  notes.erase(version_key);
  notes.erase(detail::checksums_key);
  return notes;
}

}  // namespace

void detail::write_checkpoint(const Path& path, const TensorMap& entries, const Metadata& notes) {
  for (const auto& [key, value] : notes) refuse_own_name(key);
  Metadata metadata = notes;
  metadata[version_key] = std::to_string(current_version);
  metadata[checksums_key] = "";  // `save` fills them in
  save(path, entries, metadata);
}

detail::EntryNames detail::entries_of_rank_0(const TensorFile& file) {
  EntryNames names = entries_under(file, "");
  std::erase_if(names,
                [](const auto& named) { return named.first.starts_with(other_ranks_prefix); });
  return names;
}

Metadata detail::read_checkpoint(const TensorFile& file, const EntryNames& names, Visit run) {
  const int version = version_of(file);
  // The other ranks' entries are checked too, so that all ranks refuse a damaged file together.
  std::set<std::string> loaded;
  for (const auto& [name, stored] : names) loaded.insert(stored);
  for (const auto& [stored, entry] : file.entries()) {
    if (!loaded.contains(stored)) EntryReader(file, stored).check();
  }
  RunState(std::move(run)).load(file, names, version);
  return notes_in(file);
}

void detail::save_run(const Path& path, Visit run, const Metadata& notes) {
  write_checkpoint(path, RunState(std::move(run)).current(), notes);
}

Metadata detail::load_run(const Path& path, Visit run, const LoadCheckpointOptions& options) {
  const TensorFile file(path);
  if (options.part.empty()) return read_checkpoint(file, entries_of_rank_0(file), std::move(run));
  Metadata notes = notes_in(file);
  const std::string prefix = options.part + ".";
  load_entries(file, entries_under(file, prefix), run.tensors, {}, prefix);
  return notes;
}

void save_checkpoint(const Path& path, const TensorMap& state, const Metadata& notes) {
  detail::save_run(path, {.tensors = state}, notes);
}

Metadata load_checkpoint(const Path& path, const TensorMap& state,
                         const LoadCheckpointOptions& options) {
  return detail::load_run(path, {.tensors = state}, options);
}

Metadata checkpoint_notes(const Path& path) { return notes_in(TensorFile(path)); }

}  // namespace spool

#pragma once

#include "spool/core/files/safetensors.h"

namespace spool {

/// For a file that another program wrote. In a pattern, `*` stands for any text, as in a shell.
struct LoadOptions {
  /// Each pair replaces the first occurrence of a text in the file's names, before all else.
  std::vector<std::pair<std::string, std::string>> rename{};
  /// Patterns of names to leave out, in the file and in the module.
  std::vector<std::string> skip{};
  /// Patterns of the names of matrices that the file holds transposed.
  std::vector<std::string> transpose{};
  /// Whether one floating dtype may be loaded into another. A value too large for it is an error.
  bool convert = false;
};

/// Overwrites these tensors in place with the file's. The file must have exactly their names,
/// shapes and dtypes, except that tied weights need only one of their names. If not, the error
/// lists the first few differences of each kind, and nothing has changed. An optimizer among them
/// ends up with just the state and groups that the file holds for it.
void load(const Path& path, const TensorMap& tensors, const LoadOptions& options = {});

template <Module M>
void load(const Path& path, M& module, const LoadOptions& options = {}) {
  load(path, state_of(module), options);
}

namespace detail {

/// From the name by which an entry is to be matched, to its name in the file.
using EntryNames = std::map<std::string, std::string>;

/// The entries whose names start with `prefix`, to be matched by the rest.
EntryNames entries_under(const TensorFile& file, const std::string& prefix);

/// `load`, from these entries. An error puts `prefix` before the names that are missing.
void load_entries(const TensorFile& file, const EntryNames& names, TensorMap tensors,
                  const LoadOptions& options = {}, const std::string& prefix = "");

}  // namespace detail
}  // namespace spool

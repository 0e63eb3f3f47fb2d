#pragma once

#include <map>
#include <optional>
#include <string>

#include "spool/core/files/path.h"
#include "spool/core/train/module.h"

namespace spool {

namespace detail {
class EntryReader;
}

/// Text that a file holds beside its tensors, by key.
using Metadata = std::map<std::string, std::string>;

/// A safetensors file. Opening it reads the header and checks it against the file's length;
/// tensors are read when they are asked for. A checkpoint's checksums are checked in both.
class TensorFile {
 public:
  /// What the header says of one tensor.
  struct Entry {
    std::string type;                 ///< as the file spells it, such as "F32"
    std::optional<DType> dtype;       ///< none for a type that Spool lacks
    std::vector<std::int64_t> sizes;  ///< its shape
    std::int64_t offset = 0;          ///< from the start of the file
    std::int64_t bytes = 0;           ///< its length in the file
  };

  explicit TensorFile(const Path& path);
  ~TensorFile();
  TensorFile(const TensorFile&) = delete;
  TensorFile& operator=(const TensorFile&) = delete;

  /// The name that it was opened by.
  const std::string& path() const { return path_; }
  /// Its tensors, by name.
  const std::map<std::string, Entry>& entries() const& { return entries_; }
  /// The text in its header.
  const Metadata& metadata() const& { return metadata_; }
  std::map<std::string, Entry> entries() const&& { return entries_; }
  Metadata metadata() const&& { return metadata_; }
  /// Whether it has a tensor of this name.
  bool contains(const std::string& name) const { return entries_.contains(name); }

  /// Onto the current runtime's device.
  Tensor read(const std::string& name) const;
  /// Every tensor, onto that device.
  TensorMap read_all() const;

 private:
  friend class detail::EntryReader;

  void read_header();
  void read_bytes(void* target, std::int64_t offset, std::int64_t count) const;

  std::string path_;
  int descriptor_;  // held open, so that a file replaced meanwhile is still read whole
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
  std::map<std::string, std::uint32_t> checksums_;  // if it has them
};

/// Writes a safetensors file. If that fails, a file that was at `path` is left whole. If the
/// metadata is a checkpoint's, its checksums are made anew.
void save(const Path& path, const TensorMap& tensors, const Metadata& metadata = {});

template <Module M>
void save(const Path& path, M& module, const Metadata& metadata = {}) {
  save(path, state_of(module), metadata);
}
template <Module M>
  requires(!Module<const M>)
void save(const Path& path, const M& module, const Metadata& metadata = {}) {
  save(path, state_of(module), metadata);
}

}  // namespace spool

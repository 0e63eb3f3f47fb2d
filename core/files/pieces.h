#pragma once

// Tensors go to and from files a few megabytes at a time, so that saving or loading a model takes
// hardly more memory than the model.

#include <vector>

#include "spool/core/files/safetensors.h"

namespace spool::detail {

/// Views that cover `tensor`, in row-major order. There is at least one.
std::vector<Tensor> pieces_of(const Tensor& tensor);

/// Reads one entry of a file from its start to its end. If the file has checksums, the call that
/// reaches the end throws unless the entry is whole.
class EntryReader {
 public:
  EntryReader(const TensorFile& file, const std::string& name);

  void read(void* target, std::int64_t bytes);
  /// The next elements, as a host tensor that is good until the next call.
  Tensor read_piece(const Shape& shape);
  /// Reads the rest only to see that it can be read.
  void check();

 private:
  const TensorFile& file_;
  std::string name_;
  const TensorFile::Entry& entry_;
  std::int64_t done_ = 0;  // in bytes
  std::uint32_t checksum_ = 0;
  std::vector<std::int64_t> buffer_;  // aligned for any dtype
};

}  // namespace spool::detail

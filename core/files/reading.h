#pragma once

// What the readers of all formats share.

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool::detail {

/// Throws the system's words for `errno`.
[[noreturn]] void fail_with_errno();

std::int64_t size_of_file(const Path& path);

/// Throws if a file that starts with these bytes only stands for one that Git LFS has not fetched.
void refuse_lfs_pointer(std::string_view start);

/// How a file stores the elements of a tensor.
struct StoredType {
  DType dtype{};  // of the tensor
  int width = 0;  // of an element in the file
  bool is_signed = false;
  bool is_big_endian = false;
};

/// Turns the file's elements, which lie at the start of a dense host tensor, into its own.
void decode_elements(const Tensor& tensor, const StoredType& type);

}  // namespace spool::detail

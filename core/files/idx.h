#pragma once

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// Reads a file in MNIST's IDX format, gzipped or not, onto the current runtime's device.
/// Signed bytes and 16-bit integers become i32.
Tensor read_idx(const Path& path);

}  // namespace spool

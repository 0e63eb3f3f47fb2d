#pragma once

// NumPy's files, read onto the current runtime's device. The integers that Spool lacks become the
// next wider type that it has: i32 for those of 8 and 16 bits, and i64 for u32 and u64.

#include <map>

#include "spool/core/files/path.h"
#include "spool/core/tensor/tensor.h"

namespace spool {

/// The array of `np.save`.
Tensor read_npy(const Path& path);

/// The arrays of `np.savez` or `np.savez_compressed`, by name.
std::map<std::string, Tensor> read_npz(const Path& path);

}  // namespace spool

#pragma once

#include "spool/core/tensor/tensor.h"

struct DLManagedTensor;  // of <dlpack/dlpack.h>

namespace spool {

/// A tensor over the host memory of another library's array. It takes `managed` over, and calls its
/// deleter when the last tensor over that memory is gone, on whichever thread that is. If it
/// throws, `managed` is still the caller's.
Tensor from_dlpack(DLManagedTensor* managed);

/// A host tensor for another library, without a copy. Its memory lives at least until the result's
/// deleter is called, which must happen once. Writes from there escape the tape's checks.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor);

}  // namespace spool

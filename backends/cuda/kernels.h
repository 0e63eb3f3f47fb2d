#pragma once

// Kernels stay loaded until the process ends, and all threads and devices share them.

#include <string>

#include "spool/backends/cuda/status.h"

namespace spool::detail::cuda {

/// Such as "13.0".
std::string nvrtc_version();

/// One of device/kernels.cu.
cudaKernel_t built_kernel(const std::string& name);

/// The kernel `name` of this source, for an architecture such as 90. It comes from memory, from
/// the disk or from NVRTC.
cudaKernel_t compiled_kernel(const std::string& source, const std::string& name, int architecture);

}  // namespace spool::detail::cuda

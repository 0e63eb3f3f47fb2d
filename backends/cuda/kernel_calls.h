#pragma once

// Loading and launching kernels, which the CUDA runtime can do only from 12.8 on. Before that, the
// driver does it.

#include <string>

#include "spool/backends/cuda/status.h"

struct CUlib_st;

namespace spool::detail::cuda {

/// Takes a fatbin, machine code or PTX.
CUlib_st* load_kernels(const void* code);

cudaKernel_t kernel_in(CUlib_st* library, const std::string& name);

cudaError_t launch_kernel(cudaKernel_t kernel, dim3 blocks, dim3 threads, void** arguments,
                          cudaStream_t stream);

}  // namespace spool::detail::cuda

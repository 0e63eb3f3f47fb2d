#pragma once

// The stand-ins are written for the newest runtime. This declares what the older ones lack.

#include <cuda.h>
#include <cuda_runtime_api.h>

#if CUDART_VERSION < 12080
using cudaKernel_t = CUkernel;
using cudaLibrary_t = CUlibrary;
using cudaJitOption = CUjit_option;
using cudaLibraryOption = CUlibraryOption;
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned numJitOptions, cudaLibraryOption*, void**,
                                unsigned numLibraryOptions);
cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name);
#endif

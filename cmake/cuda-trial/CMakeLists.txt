# Builds only if the CUDA Toolkit has all that the backend needs. ../cuda.cmake runs it.
cmake_minimum_required(VERSION 3.22)
project(cuda_trial LANGUAGES CXX)
find_package(CUDAToolkit 12 REQUIRED)

set(kernels ${include_root}/spool/backends/cuda/device/kernels.cu)
add_custom_command(OUTPUT kernels.fatbin
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin --std=c++17 -I${include_root} -arch=sm_80 -o kernels.fatbin ${kernels}
  DEPENDS ${kernels} ${CUDAToolkit_NVCC_EXECUTABLE} VERBATIM)

add_library(trial MODULE libraries.cpp kernels.fatbin)
target_link_libraries(trial PRIVATE CUDA::cudart CUDA::cublas CUDA::cublasLt CUDA::cufft ${CUDA_cusolver_LIBRARY}
  ${CUDA_nvrtc_LIBRARY})

// What the device and its libraries say about themselves. Every version is 0.

#include <cublas_v2.h>
#include <cufft.h>
#include <cusolverDn.h>

#include <string_view>

#include "device.h"

cudaError_t cudaGetDevice(int* device) {
  *device = simulated::current_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {};
  std::string_view("simulated device").copy(prop->name, sizeof prop->name);
  prop->totalGlobalMem = simulated::Memory().unused();
  cudaDeviceGetAttribute(&prop->major, cudaDevAttrComputeCapabilityMajor, device);
  return cudaDeviceGetAttribute(&prop->minor, cudaDevAttrComputeCapabilityMinor, device);
}

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = 0;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* runtimeVersion) {
  *runtimeVersion = 0;
  return cudaSuccess;
}

cublasStatus_t cublasGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUBLAS_STATUS_SUCCESS;
}

cufftResult cufftGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUFFT_SUCCESS;
}

cusolverStatus_t cusolverGetProperty(libraryPropertyType /*type*/, int* value) {
  *value = 0;
  return CUSOLVER_STATUS_SUCCESS;
}

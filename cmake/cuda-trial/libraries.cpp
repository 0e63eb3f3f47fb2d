#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cufft.h>
#include <nvrtc.h>

// The host's build of the backend's kernels.cu, which stands in for nvcc's.

#include "shim.h"

struct uint2 {
  unsigned x, y;
};
struct uint4 {
  unsigned x, y, z, w;
};

#include "spool/backends/cuda/device/kernels.cu"

SIMULATE(check_positions);
SIMULATE(seal_fault);
SIMULATE(merge_runs);
SIMULATE(find_starts);
SIMULATE(copy_rows_1);
SIMULATE(copy_rows_4);
SIMULATE(copy_rows_16);
SIMULATE(sum_lists_f32);
SIMULATE(sum_lists_f64);
SIMULATE(sum_staged_lists_f32);
SIMULATE(sum_staged_lists_f64);
SIMULATE(fold_f32);
SIMULATE(fold_f64);
#define SIMULATE_POOLING(suffix) \
  SIMULATE(max_pool_##suffix);   \
  SIMULATE(max_pool_grad_##suffix)
SIMULATE_POOLING(f16_1);
SIMULATE_POOLING(f16_8);
SIMULATE_POOLING(bf16_1);
SIMULATE_POOLING(bf16_8);
SIMULATE_POOLING(f32_1);
SIMULATE_POOLING(f32_4);
SIMULATE_POOLING(f64_1);
SIMULATE(draw);

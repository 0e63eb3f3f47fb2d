// The kernels that are not formulas. nvcc compiles them ahead of time, and they are loaded by name.

#include <curand_philox4x32_x.h>

#include "spool/backends/cuda/device/fold.cuh"
#include "spool/backends/cuda/device/indexing.cuh"
#include "spool/backends/cuda/device/pooling.cuh"
#include "spool/backends/cuda/device/report.cuh"

using namespace spool::detail::cuda;

#define KERNEL(name, Arguments)                            \
  extern "C" __global__ void __launch_bounds__(block_size) \
      name(const __grid_constant__ Arguments call)

KERNEL(check_positions, CheckPositions) {
  const Integer n = thread_in_grid();
  if (n < call.count && !is_position(call.positions[n], call.size))
    report(call.reporter, n, call.size, call.positions[n]);
}

// A graph's calls have the same numbers at each launch. So it ends by giving a fault a number that
// no call has, or a later launch could take that fault for its own.
KERNEL(seal_fault, Reporter) {
  if (call.record->call != 0) call.record->call = ~Word(0);
}

KERNEL(merge_runs, MergeRuns) {
  if (thread_in_grid() < call.count) merge(call, thread_in_grid());
}

KERNEL(find_starts, FindStarts) {
  const Integer position = thread_in_grid();
  if (position <= call.size)
    call.starts[position] = count_before(call.positions, 0, call.count, position, false);
}

KERNEL(copy_rows_1, MoveRows) { copy_rows<unsigned char>(call); }
KERNEL(copy_rows_4, MoveRows) { copy_rows<unsigned>(call); }
KERNEL(copy_rows_16, MoveRows) { copy_rows<Pack<unsigned, 4>>(call); }
KERNEL(sum_lists_f32, MoveRows) { sum_lists<float>(call); }
KERNEL(sum_lists_f64, MoveRows) { sum_lists<double>(call); }
KERNEL(sum_staged_lists_f32, MoveRows) { sum_staged_lists<float>(call); }
KERNEL(sum_staged_lists_f64, MoveRows) { sum_staged_lists<double>(call); }

KERNEL(fold_f32, Fold) { fold_pixel<float>(call, thread_in_grid()); }
KERNEL(fold_f64, Fold) { fold_pixel<double>(call, thread_in_grid()); }

// Their names end in the dtype, and in the channels that a thread takes.
#define POOLING(suffix, Stored, Real, width)                                  \
  KERNEL(max_pool_##suffix, Pooling) { max_pool<Stored, Real, width>(call); } \
  KERNEL(max_pool_grad_##suffix, Pooling) { max_pool_grad<Stored, Real, width>(call); }
POOLING(f16_1, F16, float, 1)
POOLING(f16_8, F16, float, 8)
POOLING(bf16_1, Bf16, float, 1)
POOLING(bf16_8, Bf16, float, 8)
POOLING(f32_1, float, float, 1)
POOLING(f32_4, float, float, 4)
POOLING(f64_1, double, double, 1)

KERNEL(draw, Draw) {
  const Word seed = call.state[0];
  const Word counter = call.state[1] + thread_in_grid();
  const uint4 drawn = curand_Philox4x32_10({unsigned(counter), unsigned(counter >> 32), 0, 0},
                                           {unsigned(seed), unsigned(seed >> 32)});
  const unsigned words[] = {drawn.x, drawn.y, drawn.z, drawn.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const Integer n = 4 * thread_in_grid() + i;
    if (n >= call.count) return;
    static_cast<unsigned*>(call.target)[n] =
        call.is_real ? __float_as_uint(static_cast<float>(words[i] >> 8) * 0x1p-24F) : words[i];
  }
}

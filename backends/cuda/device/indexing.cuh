#pragma once

// Gather and scatter. To scatter without atomics, the indices are first sorted into a list for each
// target, which one thread then sums in order. A gather's lists have one entry each.

#include "spool/backends/cuda/device/elements.cuh"
#include "spool/backends/cuda/device/kernel_arguments.h"

namespace spool::detail::cuda {

__device__ inline Integer thread_in_grid() {
  return Integer{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ inline Integer smaller(Integer a, Integer b) { return a < b ? a : b; }
__device__ inline bool is_position(Integer position, Integer size) {
  return Word(position) < Word(size);
}

/// How many of the sorted positions from `begin` to `end` are below `limit`, or equal if they win
/// ties.
__device__ inline Integer count_before(const Integer* positions, Integer begin, Integer end,
                                       Integer limit, bool win_ties) {
  Integer low = begin;
  while (low < end) {
    const Integer middle = (low + end) / 2;
    if (positions[middle] < limit || (win_ties && positions[middle] == limit)) {
      low = middle + 1;
    } else {
      end = middle;
    }
  }
  return low - begin;
}

__device__ inline void merge(const MergeRuns& call, Integer n) {
  const Integer position = call.positions[n];
  const Integer own = n / call.length * call.length;
  const Integer first = n / (call.length * call.runs) * (call.length * call.runs);
  const Integer end = smaller(first + call.length * call.runs, call.count);
  Integer place = first + n - own;
  for (Integer run = first; run < end; run += call.length) {
    if (run == own) continue;
    place +=
        count_before(call.positions, run, smaller(run + call.length, end), position, run < own);
  }
  call.merged_positions[place] = position;
  call.merged_origins[place] = call.origins != nullptr ? call.origins[n] : n;
}

/// A gather that only moves bytes, in units of `T`. A bad index gives zeros.
template <class T>
__device__ void copy_rows(const MoveRows& call) {
  const Integer n = thread_in_grid();
  const Integer row = n / call.inner;
  const Integer outer = row / call.targets;
  if (outer >= call.outer) return;
  const Integer from = call.index[row - outer * call.targets];
  const T* source = static_cast<const T*>(call.source);
  T value{};
  if (is_position(from, call.sources))
    value = source[(outer * call.sources + from - row) * call.inner + n];
  static_cast<T*>(call.target)[n] = value;
}

/// Sums the list of one element of a [targets, inner], for the outer rows from `first`. `source`
/// points to the first of those.
template <class T, class Index>
__device__ void sum_list(const MoveRows& call, const T* source, Integer first, Integer position,
                         Index column, Index inner) {
  const bool scatters = call.starts != nullptr;
  const Integer begin = scatters ? call.starts[position] : position;
  const Integer end = scatters ? call.starts[position + 1] : position + 1;
  // A sparse update adds to few rows of a large table, and must not read and write the others.
  if (call.adds && begin == end) return;

  const int depth = smaller(call.depth, call.outer - first);
  const Index source_step = call.sources * inner;
  const Integer target_step = call.targets * inner;
  T* target = static_cast<T*>(call.target) + first * target_step + position * inner + column;
  T sums[MoveRows::most_depth];
#pragma unroll
  for (int d = 0; d < MoveRows::most_depth; ++d)
    sums[d] = call.adds && d < depth ? target[d * target_step] : 0;

  for (Integer entry = begin; entry < end; ++entry) {
    const Integer from = call.index[entry];
    if (!is_position(from, call.sources)) continue;
    const T scale =
        call.scale != nullptr ? static_cast<const T*>(call.scale)[scatters ? from : entry] : 1;
    const T* terms = source + Index(from) * inner + column;
#pragma unroll
    for (int d = 0; d < MoveRows::most_depth; ++d) {
      if (d < depth) sums[d] = fma(scale, terms[d * source_step], sums[d]);
    }
  }
#pragma unroll
  for (int d = 0; d < MoveRows::most_depth; ++d) {
    if (d < depth) target[d * target_step] = sums[d];
  }
}

template <class T>
__device__ void sum_lists(const MoveRows& call) {
  const Integer n = thread_in_grid();
  const Integer row = n / call.inner;
  const Integer first = row / call.targets * call.depth;
  if (first >= call.outer) return;
  sum_list(call, static_cast<const T*>(call.source) + first * call.sources * call.inner, first,
           row % call.targets, n - row * call.inner, call.inner);
}

/// For an `inner` of 1, where neighbouring threads would read from all over a row: a block first
/// copies its rows to shared memory, in order. They start at a multiple of 16 bytes.
template <class T>
__device__ void sum_staged_lists(const MoveRows& call) {
  constexpr int width = 16 / sizeof(T);
  constexpr int packs = MoveRows::staged_bytes / 16;
  using Run = Pack<T, width>;
  __shared__ Run staged[packs];

  const Integer first = Integer{blockIdx.x} * call.depth;
  const Run* rows = static_cast<const Run*>(call.source) + first * call.sources / width;
  const int count = smaller(call.depth, call.outer - first) * call.sources / width;
#pragma unroll
  for (int step = 0; step < packs / block_size; ++step) {
    const int n = step * block_size + threadIdx.x;
    if (n < count) staged[n] = rows[n];
  }
  __syncthreads();
  for (Integer position = threadIdx.x; position < call.targets; position += block_size)
    sum_list(call, reinterpret_cast<const T*>(staged), first, position, 0, 1);
}

}  // namespace spool::detail::cuda

#pragma once

// How threads share out a formula. A team takes one row, and its members take the row's packs in
// turn. Where neighbours in memory belong to different rows, as in a sum over a leading axis, the
// pack runs across rows instead and the team takes that many. Either way `threadIdx.x` moves
// through memory. A formula without rows is the second case, with rows of one element.
//
// A formula takes one stage over a row for each reduction in sequence, one to store its elements
// unless the last of those can, and one to store what it has for the whole row. If several blocks
// share a row, each stage is a launch, and picks up the partial results of those before it.

#include "spool/backends/cuda/device/place.cuh"
#include "spool/backends/cuda/device/report.cuh"

namespace spool::detail::cuda {

__device__ inline unsigned thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }

/// The value of the thread whose number differs from this one's in the bit `distance`.
template <class T>
__device__ T exchange(T value, unsigned distance) {
  if (distance < warp_size) return __shfl_xor_sync(0xFFFFFFFF, value, distance);
  __shared__ T offered[block_size];
  offered[thread_in_block()] = value;
  __syncthreads();
  value = offered[thread_in_block() ^ distance];
  __syncthreads();  // before the next exchange overwrites it
  return value;
}

/// One reduction, for each row of a team.
template <class Operation, class T, int Rows>
struct Totals {
  __device__ Totals() {
#pragma unroll
    for (int r = 0; r < Rows; ++r) at[r] = Operation::template identity<T>();
  }
  __device__ void include(int r, T term) { at[r] = Operation::merge(at[r], term); }

  T at[Rows];
};

/// The pack of thread `thread` of block `block` in a traversal with tiles, numbered as by its
/// loops. It is past the last one where a tile hangs over an edge.
template <class Index>
__device__ Index pack_in_tile(const Traversal<Index>& traversal, unsigned block, unsigned thread) {
  const unsigned height = traversal.tiling.height;
  const unsigned lanes = traversal.tiling.lanes;
  const unsigned width = block_size / height;
  const Index columns = traversal.across.sizes[0];
  const Index lines = traversal.across.sizes[1];
  const unsigned tiles_across = (columns + width - 1) / width;
  const unsigned tiles_down = (lines + height - 1) / height;
  const Index column =
      Index(block % tiles_across) * width + thread / lanes / height * lanes + thread % lanes;
  const Index line = Index(block / tiles_across % tiles_down) * height + thread / lanes % height;
  if (column >= columns || line >= lines) return traversal.across.count;
  return (Index(block / tiles_across / tiles_down) * lines + line) * columns + column;
}

template <class Call, int Cursors, int Width, bool PacksRows>
class Team {
 public:
  using Index = typename Call::Index;
  static constexpr int rows = PacksRows ? Width : 1;

  __device__ explicit Team(const Call& call)
      : row{call, 0, {}},
        call_(call),
        traversal_(call.traversal),
        member_(PacksRows ? call.y : call.x),
        members_(PacksRows ? traversal_.threads_y : traversal_.threads_x),
        number_(PacksRows ? Index(call.block) * Index(traversal_.threads_x) + Index(call.x)
                          : Index(call.block) * Index(traversal_.threads_y) + Index(call.y)) {
    if (PacksRows && traversal_.tiling.height != 0)
      number_ = pack_in_tile(traversal_, call.block, call.x);
    // A team past the last row has no elements, but must still come to the barriers.
    if (number_ >= traversal_.across.count) return;
    const Index pack = row.move(traversal_.across, number_);
    row.remaining = PacksRows ? traversal_.packing.size - pack * traversal_.packing.pitch : 1;
  }

  // This member's share of a stage: `for (step = first(); step < end(stage); step += stride())`.
  __device__ Index first() const { return Index(call_.layer) * members_ + member_; }
  __device__ Index end(int stage) const {
    return runs(stage) && row.has(0) ? traversal_.along.count : 0;
  }
  __device__ Index stride() const { return traversal_.layers * members_; }

  __device__ Place<Call, Cursors, Width> place(Index step) const {
    Place<Call, Cursors, Width> result{call_, row.remaining, {}};
#pragma unroll
    for (int cursor = 0; cursor < Cursors; ++cursor) result.offsets[cursor] = row.offsets[cursor];
    const Index pack = result.move(traversal_.along, step);
    if (!PacksRows) result.remaining = traversal_.packing.size - pack * traversal_.packing.pitch;
    return result;
  }

  /// Gives every member the totals of the team, merged pairwise. If blocks share the row, they are
  /// those of the whole row only in the launches after `stage`.
  template <class Operation, class T>
  __device__ void reduce(Totals<Operation, T, rows>& totals, int reduction, int stage) const {
    if (!runs(stage) && row.has(0)) {
      for (int block = member_; block < traversal_.layers; block += members_) {
#pragma unroll
        for (int r = 0; r < rows; ++r) totals.include(r, partial<T>(reduction, block, r));
      }
    }
    const unsigned nearest = PacksRows ? traversal_.threads_x : 1;
#pragma unroll 1
    for (unsigned distance = nearest; distance < nearest * members_; distance *= 2) {
#pragma unroll
      for (int r = 0; r < rows; ++r) totals.include(r, exchange(totals.at[r], distance));
    }
    if (ends_with(stage) && row.has(0) && member_ == 0) {
#pragma unroll
      for (int r = 0; r < rows; ++r) partial<T>(reduction, call_.layer, r) = totals.at[r];
    }
  }

  __device__ bool ends_with(int stage) const {
    return traversal_.layers > 1 && call_.stage == stage;
  }

  /// Whether this is the member that stores for the row. It waits for the others, which may still
  /// have to read what it overwrites.
  __device__ bool leads() const {
    if (members_ > 1) __syncthreads();
    return first() == 0;
  }

  /// Reports that check `check` of `checks` failed at element `i` of a place. Faults rank by row,
  /// then by check, then by position.
  template <int Count>
  __device__ void fail(const Place<Call, Cursors, Count>& at, int i, int check, int checks,
                       Word shown) const {
    const Integer size = call_.row_size > 0 ? call_.row_size : 1;
    const Integer rank = (Integer{at.offset(Cursors - 1, i)} * checks + check) * size;
    report(call_.reporter, rank + at.offset(Cursors - 2, i), size, shown);
  }

  Place<Call, Cursors, rows> row;

 private:
  __device__ bool runs(int stage) const { return traversal_.layers == 1 || call_.stage == stage; }

  template <class T>
  __device__ T& partial(int reduction, int block, int r) const {
    const Integer line = Integer{reduction} * traversal_.layers + block;
    return *reinterpret_cast<T*>(call_.partials +
                                 (line * traversal_.across.count + number_) * rows + r);
  }

  const Call& call_;
  const Traversal<Index>& traversal_;
  Index member_;
  Index members_;
  Index number_;
};

}  // namespace spool::detail::cuda

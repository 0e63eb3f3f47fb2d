#pragma once

#include "spool/backends/cuda/device/arithmetic.cuh"
#include "spool/backends/cuda/device/formula_arguments.h"

namespace spool::detail::cuda {

/// Where one pack of `Width` elements lies in each operand. Inputs and outputs are followed by two
/// cursors without memory, whose offsets are `index_in_row` and the number of the row.
template <class Index, int Cursors, int Width>
struct Place {
  /// Goes on by `n` steps of the loops, and returns the position on their innermost axis.
  __device__ Index move(const Loops<Index>& loops, Index n) {
    const Index innermost = move_on_axis(loops, 0, n);
#pragma unroll 1
    for (int axis = 1; axis < loops.rank; ++axis) move_on_axis(loops, axis, n);
    return innermost;
  }

  __device__ Index move_on_axis(const Loops<Index>& loops, int axis, Index& n) {
    Index position = n;
    if (axis + 1 < loops.rank) {
      n /= loops.sizes[axis];
      position -= n * loops.sizes[axis];
    }
#pragma unroll
    for (int cursor = 0; cursor < Cursors; ++cursor)
      offsets[cursor] += position * loops.strides[axis][cursor];
    return position;
  }

  __device__ bool has(int i) const { return i * call.packing.spacing < remaining; }

  __device__ Index offset(int cursor, int i) const {
    return offsets[cursor] + i * call.packing.strides[cursor];
  }

  __device__ bool is_aligned(int cursor) const {
    return Width > 1 && (call.packing.aligned >> cursor & 1) != 0 && has(Width - 1);
  }

  /// Elements that the pack lacks are 0.
  template <class Stored>
  __device__ Pack<Stored, Width> load(int cursor) const {
    const Stored* data = static_cast<const Stored*>(call.slots[cursor].data);
    if (is_aligned(cursor))
      return *reinterpret_cast<const Pack<Stored, Width>*>(data + offsets[cursor]);
    Pack<Stored, Width> pack{};
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (has(i)) pack.at[i] = data[offset(cursor, i)];
    }
    return pack;
  }

  template <class Stored, class T>
  __device__ void write(int cursor, const T (&values)[Width]) const {
    Pack<Stored, Width> pack;
#pragma unroll
    for (int i = 0; i < Width; ++i) pack.at[i] = convert<Stored>(values[i]);
    Stored* data = static_cast<Stored*>(call.slots[cursor].data);
    if (is_aligned(cursor)) {
      *reinterpret_cast<Pack<Stored, Width>*>(data + offsets[cursor]) = pack;
      return;
    }
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (has(i)) data[offset(cursor, i)] = pack.at[i];
    }
  }

  template <class Stored, class T>
  __device__ void add_to(int cursor, const T (&values)[Width]) const {
    const Pack<Stored, Width> old = load<Stored>(cursor);
    T sums[Width];
#pragma unroll
    for (int i = 0; i < Width; ++i) sums[i] = add(values[i], convert<T>(old.at[i]));
    write<Stored>(cursor, sums);
  }

  const FormulaArguments<Index>& call;
  Index remaining;  // the positions from the first element to the end of its axis
  Index offsets[Cursors];
};

}  // namespace spool::detail::cuda

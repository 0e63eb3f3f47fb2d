#pragma once

#include "spool/backends/cuda/device/arithmetic.cuh"
#include "spool/backends/cuda/device/formula_arguments.h"

namespace spool::detail::cuda {

/// One thread's part in one call of a formula.
template <class Offset, bool IsBuiltIn>
struct Assignment {
  using Index = Offset;
  static constexpr bool is_built_in = IsBuiltIn;  // the compiler knows `traversal`

  const Traversal<Index>& traversal;
  const Reporter& reporter;
  const Slot* slots;
  Word* partials;
  Integer row_size;
  int stage;
  unsigned x, y;  // the thread's place in its block
  unsigned block, layer;
};

template <class Index>
__device__ Assignment<Index, false> assignment_in(const FormulaArguments<Index>& call) {
  return {call.traversal, call.reporter, call.slots,  call.partials, call.row_size,
          call.stage,     threadIdx.x,   threadIdx.y, blockIdx.x,    blockIdx.y};
}

/// In a plan's kernel, whose blocks and grid have one axis. `slots` are those of one formula, and
/// `block` counts its own blocks, `blocks` to a layer.
template <class Index>
__device__ Assignment<Index, true> assignment_in(const Traversal<Index>& traversal,
                                                 const Reporter& reporter, const Slot* slots,
                                                 int operands, int stage, unsigned block,
                                                 unsigned blocks) {
  const Integer row_size = slots[operands].integer;
  Word* partials = traversal.layers > 1 ? static_cast<Word*>(slots[operands + 1].data) : nullptr;
  // The compiler must not know which elements a thread has. It would then work out functions such
  // as exp(index_in_row()) itself, and may round them otherwise than the device does.
  const unsigned zero = row_size < 0;
  return {traversal,
          reporter,
          slots,
          partials,
          row_size,
          stage,
          threadIdx.x % traversal.threads_x + (traversal.threads_x == 1 ? zero : 0),
          threadIdx.x / traversal.threads_x + (traversal.threads_y == 1 ? zero : 0),
          block % blocks,
          block / blocks};
}

/// Where one pack of `Width` elements lies in each operand. Inputs and outputs are followed by two
/// cursors without memory, whose offsets are `index_in_row` and the number of the row.
template <class Call, int Cursors, int Width>
struct Place {
  using Index = typename Call::Index;

  /// Goes on by `n` steps of the loops, and returns the position on their innermost axis.
  __device__ Index move(const Loops<Index>& loops, Index n) {
    const Index innermost = move_on_axis(loops, 0, n);
    // The compiler unrolls before it has read a rank that is built in.
    if constexpr (Call::is_built_in) {
#pragma unroll
      for (int axis = 1; axis < most_axes; ++axis) {
        if (axis < loops.rank) move_on_axis(loops, axis, n);
      }
    } else {
#pragma unroll 1
      for (int axis = 1; axis < loops.rank; ++axis) move_on_axis(loops, axis, n);
    }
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

  __device__ const Packing<Index>& packing() const { return call.traversal.packing; }

  /// Whether the compiler knows that a pack has all of its elements or none.
  __device__ bool is_whole() const { return Call::is_built_in && packing().size % Width == 0; }

  __device__ bool has(int i) const { return (is_whole() ? 0 : i * packing().spacing) < remaining; }

  __device__ Index offset(int cursor, int i) const {
    return offsets[cursor] + i * packing().strides[cursor];
  }

  __device__ bool is_aligned(int cursor) const {
    return Width > 1 && (packing().aligned >> cursor & 1) != 0;
  }

  /// Elements that the pack lacks are 0.
  template <class Stored>
  __device__ Pack<Stored, Width> load(int cursor) const {
    const Stored* data = static_cast<const Stored*>(call.slots[cursor].data);
    if (is_aligned(cursor) && has(Width - 1))
      return *reinterpret_cast<const Pack<Stored, Width>*>(data + offsets[cursor]);
    Pack<Stored, Width> pack{};
    if (is_aligned(cursor) && is_whole()) return pack;
#pragma unroll
    for (int i = 0; i < Width; ++i) {
      if (has(i)) pack.at[i] = data[offset(cursor, i)];
    }
    return pack;
  }

  template <class Stored, class T>
  __device__ void write(int cursor, const T (&values)[Width]) const {
    const Pack<Stored, Width> pack = pack_of<Stored>(values);
    Stored* data = static_cast<Stored*>(call.slots[cursor].data);
    if (is_aligned(cursor) && has(Width - 1)) {
      *reinterpret_cast<Pack<Stored, Width>*>(data + offsets[cursor]) = pack;
      return;
    }
    if (is_aligned(cursor) && is_whole()) return;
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

  const Call& call;
  Index remaining;  // the positions from the first element to the end of its axis
  Index offsets[Cursors];
};

}  // namespace spool::detail::cuda

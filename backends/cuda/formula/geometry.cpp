#include "spool/backends/cuda/formula/geometry.h"

#include <algorithm>
#include <bit>

#include "spool/core/backend/staging.h"

namespace spool::detail::cuda {
namespace {

static_assert(most_axes == max_rank && most_cursors == max_cursors);

Slot slot_for(const Scalar& number, const Signature& signature) {
  Slot slot{.integer = number.integer()};
  if (number.is_integer()) return slot;
  if (signature.has_doubles) return {.f64 = number.real()};
  slot.f32 = static_cast<float>(number.real());
  return slot;
}

/// Whether every pack of neighbours starts at a multiple of its size, or of 16 bytes.
bool has_aligned_packs(const Tensor& tensor, int cursor, const Layout& layout, const Axis& packed,
                       int width) {
  for (const Nest* nest : {&layout.along, &layout.across}) {
    for (const Axis& axis : std::span(nest->axes).first(nest->rank)) {
      if (&axis == &packed ? axis.strides[cursor] != 1 : axis.strides[cursor] % width != 0)
        return false;
    }
  }
  return is_aligned(tensor, std::min<std::int64_t>(width * size_of(tensor.dtype()), 16));
}

/// A pack is a run of neighbours if the large operands can be moved that way. If not, it is spread
/// over the axis, so that each of a warp's accesses is a run instead.
template <class Index>
Packing<Index> packing_for(const FormulaCall& call, const Layout& layout, const Outline& outline,
                           const Axis& axis) {
  Packing<Index> packing{};
  bool is_spread = false;
  for (int cursor = 0; cursor < max_operands; ++cursor) {
    if ((outline.tensors >> cursor & 1U) == 0) continue;
    if (has_aligned_packs(*tensor_at(call, cursor), cursor, layout, axis, outline.width)) {
      packing.aligned |= 1U << cursor;
    } else if (outline.signature.ports[cursor].cadence == outline.packed_cadence) {
      is_spread = is_spread || std::abs(axis.strides[cursor]) == 1;
    }
  }
  if (is_spread) packing.aligned = 0;
  packing.size = axis.size;
  packing.pitch = packing.aligned != 0 ? outline.width : 1;
  packing.spacing = packing.aligned != 0 ? 1 : divide_up(axis.size, outline.width);
  for (int cursor = 0; cursor < layout.cursor_count; ++cursor)
    packing.strides[cursor] = axis.strides[cursor] * packing.spacing;
  return packing;
}

std::int64_t power_of_two_for(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

}  // namespace

template <class Index>
FormulaArguments<Index> arguments_for(const FormulaCall& call, const Layout& layout,
                                      const Outline& outline) {
  FormulaArguments<Index> arguments{};
  arguments.row_size = layout.along.count();
  for (int cursor = 0; cursor < max_operands; ++cursor) {
    if (outline.signature.ports[cursor].is_number)
      arguments.slots[cursor] = slot_for(call.inputs[cursor].number(), outline.signature);
    if ((outline.tensors >> cursor & 1U) != 0)
      arguments.slots[cursor].data = tensor_at(call, cursor)->address();
  }

  const Axis& packed = (outline.signature.packs_rows() ? layout.across : layout.along).innermost();
  arguments.packing = packing_for<Index>(call, layout, outline, packed);
  const auto describe = [&](const Nest& nest, Loops<Index>& loops) {
    loops.rank = nest.rank;
    loops.count = 1;
    for (int n = 0; n < nest.rank; ++n) {
      const Axis& axis = nest.axes[n];
      loops.sizes[n] = &axis == &packed ? divide_up(axis.size, outline.width) : axis.size;
      loops.count *= loops.sizes[n];
      for (int cursor = 0; cursor < layout.cursor_count; ++cursor)
        loops.strides[n][cursor] =
            axis.strides[cursor] * (&axis == &packed ? arguments.packing.pitch : 1);
    }
  };
  describe(layout.across, arguments.across);
  describe(layout.along, arguments.along);
  return arguments;
}

template FormulaArguments<int> arguments_for(const FormulaCall&, const Layout&, const Outline&);
template FormulaArguments<Integer> arguments_for(const FormulaCall&, const Layout&, const Outline&);

Grid grid_for_teams(std::int64_t teams, std::int64_t steps, bool packs_rows,
                    std::int64_t resident_blocks) {
  // Two steps to a member halve the cost of merging, and still leave a row in L1 between stages.
  // Teams that lie side by side in memory fill a warp first.
  const std::int64_t side_by_side =
      packs_rows ? std::min<std::int64_t>(power_of_two_for(teams), warp_size) : 1;
  const std::int64_t members =
      std::min(power_of_two_for(steps <= warp_size ? steps : divide_up(steps, 2)),
               block_size / side_by_side);
  const std::int64_t teams_per_block =
      std::clamp(power_of_two_for(teams), divide_up(warp_size, members), block_size / members);
  const std::int64_t blocks = divide_up(teams, teams_per_block);

  // Blocks share a row to fill the device, if each member keeps enough steps to be worth the
  // further launches. They also do so that no thread adds up too many terms in sequence.
  constexpr std::int64_t fewest_steps = 16;
  constexpr std::int64_t most_steps = 256;
  constexpr std::int64_t most_layers = 65535;
  const std::int64_t filling = std::min(resident_blocks / blocks, steps / members / fewest_steps);
  const std::int64_t layers = std::max(filling, divide_up(steps, members * most_steps));
  return {blocks, packs_rows ? dim3(teams_per_block, members) : dim3(members, teams_per_block),
          std::clamp<std::int64_t>(layers, 1, most_layers)};
}

}  // namespace spool::detail::cuda

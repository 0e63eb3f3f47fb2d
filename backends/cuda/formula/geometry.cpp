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

/// Whether a cursor's neighbours in memory lie along `axis`, and not along `packed`.
bool runs_across(const Axis& axis, const Axis& packed, int cursor) {
  return std::abs(axis.strides[cursor]) == 1 && std::abs(packed.strides[cursor]) > 1;
}

/// Memory moves in sectors of 32 bytes. The patch of a warp fills those of the output first, since
/// the cache keeps the rest of a sector that is read for the next warp.
Tiling tiling_for(const Layout& layout, const Outline& outline, std::int64_t pitch) {
  const Nest& nest = layout.across;
  if (outline.signature.shaping != Shaping::single_elements || nest.rank < 2) return {};
  constexpr std::int64_t sector = 32;
  const auto size_at = [&](int cursor) { return size_of(outline.signature.ports[cursor].dtype); };
  for (int cursor = 0; cursor < outline.index_cursor(); ++cursor) {
    if (!runs_across(nest.axes[1], nest.axes[0], cursor)) continue;
    const std::int64_t for_input = warp_size / (sector / size_at(cursor));
    const std::int64_t for_output = sector / (pitch * size_at(outline.outputs[0].cursor));
    const std::int64_t lanes = std::clamp<std::int64_t>(std::max(for_input, for_output), 2, 16);
    const std::int64_t height =
        std::min(power_of_two_for(nest.axes[1].size), block_size / 2 / lanes);
    // Threads that follow so short an axis form such a patch by themselves.
    if (divide_up(nest.axes[0].size, outline.width) <= block_size / height) break;
    return {static_cast<unsigned>(height),
            static_cast<unsigned>(std::max(lanes, warp_size / height))};
  }
  return {};
}

/// How many teams whose packs run across rows lie side by side in a warp. On long rows, just enough
/// to fill a cache line or half of one: the narrower a block is, the fewer blocks share a row, and
/// each of those has to merge the partial results of all.
std::int64_t teams_side_by_side(std::int64_t teams, std::int64_t steps, std::int64_t pitch) {
  const std::int64_t most = pitch == 1 || steps < block_size ? warp_size : (teams <= 8 ? 4 : 8);
  return std::min(power_of_two_for(teams), most);
}

/// Chooses the shape of a block, and how many blocks share a row.
template <class Index>
void form_teams(Traversal<Index>& traversal, const Outline& outline, const Crowd& crowd) {
  const bool packs_rows = outline.signature.packs_rows();
  const std::int64_t teams = traversal.across.count;
  const std::int64_t steps = traversal.along.count;
  // Two steps to a member halve the cost of merging, and still leave a row in L1 between stages.
  const std::int64_t side_by_side =
      packs_rows ? teams_side_by_side(teams, steps, traversal.packing.pitch) : 1;
  const std::int64_t members =
      std::min(power_of_two_for(steps <= warp_size ? steps : divide_up(steps, 2)),
               block_size / side_by_side);
  const std::int64_t teams_per_block = std::clamp(
      power_of_two_for(teams), divide_up(crowd.least_threads, members), block_size / members);
  traversal.threads_x = packs_rows ? teams_per_block : members;
  traversal.threads_y = packs_rows ? members : teams_per_block;

  // Blocks share a row to fill the device, if each member keeps enough steps to be worth the
  // further launches. They also do so that no thread adds up too many terms in sequence.
  constexpr std::int64_t most_steps = 256;
  constexpr std::int64_t most_layers = 65535;
  // Where only the last launch merges partial results, a long row is worth cutting more finely.
  const std::int64_t fewest_steps = outline.last_stage == 0 && steps >= 32 * members ? 8 : 16;
  const std::int64_t filling = std::min(crowd.resident_blocks / divide_up(teams, teams_per_block),
                                        steps / members / fewest_steps);
  const std::int64_t layers = std::max(filling, divide_up(steps, members * most_steps));
  traversal.layers = static_cast<int>(std::clamp<std::int64_t>(layers, 1, most_layers));
}

}  // namespace

Layout layout_of(const FormulaCall& call) {
  Layout layout(call);
  if (call.formula.has_rows()) return layout;
  Nest& across = layout.across;
  if (across.count() == 1) across.rank = 0;
  const auto axes = across.axes.begin();
  std::copy_backward(axes, axes + across.rank, axes + across.rank + 1);
  axes[0] = std::exchange(layout.along.axes[0], {1, {}});
  ++across.rank;
  for (int n = 1; n < across.rank; ++n) {
    for (int cursor = 0; cursor < layout.cursor_count - 2; ++cursor) {
      if (!runs_across(axes[n], axes[0], cursor)) continue;
      std::rotate(axes + 1, axes + n, axes + n + 1);
      return layout;
    }
  }
  return layout;
}

void fill_slots(Slot* slots, const FormulaCall& call, const Outline& outline) {
  for (int cursor = 0; cursor < outline.index_cursor(); ++cursor) {
    if (outline.signature.ports[cursor].is_number)
      slots[cursor] = slot_for(call.inputs[cursor].number(), outline.signature);
    if ((outline.tensors >> cursor & 1U) != 0)
      slots[cursor].data = tensor_at(call, cursor)->address();
  }
}

template <class Index>
Traversal<Index> traversal_for(const FormulaCall& call, const Layout& layout,
                               const Outline& outline, const Crowd& crowd) {
  Traversal<Index> traversal{};
  const Axis& packed = (outline.signature.packs_rows() ? layout.across : layout.along).innermost();
  traversal.packing = packing_for<Index>(call, layout, outline, packed);
  const auto describe = [&](const Nest& nest, Loops<Index>& loops) {
    loops.rank = nest.rank;
    loops.count = 1;
    for (int n = 0; n < nest.rank; ++n) {
      const Axis& axis = nest.axes[n];
      loops.sizes[n] = &axis == &packed ? divide_up(axis.size, outline.width) : axis.size;
      loops.count *= loops.sizes[n];
      for (int cursor = 0; cursor < layout.cursor_count; ++cursor)
        loops.strides[n][cursor] =
            axis.strides[cursor] * (&axis == &packed ? traversal.packing.pitch : 1);
    }
  };
  describe(layout.across, traversal.across);
  describe(layout.along, traversal.along);
  form_teams(traversal, outline, crowd);
  if (traversal.threads_x == block_size)
    traversal.tiling = tiling_for(layout, outline, traversal.packing.pitch);
  return traversal;
}

template <class Index>
std::int64_t blocks_in_a_layer(const Traversal<Index>& traversal, const Outline& outline) {
  const Loops<Index>& teams = traversal.across;
  if (const std::int64_t height = traversal.tiling.height; height != 0) {
    return divide_up(teams.sizes[0], block_size / height) * divide_up(teams.sizes[1], height) *
           (teams.count / teams.sizes[0] / teams.sizes[1]);
  }
  return divide_up(teams.count,
                   outline.signature.packs_rows() ? traversal.threads_x : traversal.threads_y);
}

template Traversal<int> traversal_for(const FormulaCall&, const Layout&, const Outline&,
                                      const Crowd&);
template Traversal<Integer> traversal_for(const FormulaCall&, const Layout&, const Outline&,
                                          const Crowd&);
template std::int64_t blocks_in_a_layer(const Traversal<int>&, const Outline&);
template std::int64_t blocks_in_a_layer(const Traversal<Integer>&, const Outline&);

}  // namespace spool::detail::cuda

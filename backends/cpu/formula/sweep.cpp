#include "spool/backends/cpu/formula/sweep.h"

#include <hwy/cache_control.h>

#include <bit>
#include <cstring>
#include <numeric>

namespace spool::detail::cpu {
namespace {

/// Elements in a tile. Half a dozen buffers of this many f32 fit in a 32 KB L1.
constexpr std::int64_t tile_size = 1024;
/// Lines that come to no more than this stay in one tile, where cutting them would leave stubs.
constexpr std::int64_t largest_tile = 3 * tile_size;
/// A row up to this long stays in one tile, since L2 is cheaper than computing it once a stage.
constexpr std::int64_t longest_whole_row = 4096;

/// Most have one piece, which needs no division.
std::int64_t pieces_of(std::int64_t size, std::int64_t step) {
  return size <= step ? 1 : divide_up(size, step);
}

/// Pieces of `step` on the innermost axis, times the outer axes.
std::int64_t piece_count(const Nest& nest, std::int64_t step) {
  const std::int64_t inner = nest.innermost().size;
  return nest.count() == 0 ? 1
                           : pieces_of(inner, step) * (nest.rank == 1 ? 1 : nest.count() / inner);
}

/// Sets each cursor's offset to the start of piece `piece`, and returns how long that is. The usual
/// nests need no division, which on some processors takes as long as a step on a small tile.
std::int64_t locate(const Nest& nest, std::int64_t step, std::int64_t piece, int cursors,
                    std::int64_t* offsets) {
  const Axis& inner = nest.innermost();
  std::int64_t outer = 0;
  if (nest.rank > 1 && piece > 0) {
    const std::int64_t pieces = pieces_of(inner.size, step);
    outer = pieces == 1 ? piece : piece / pieces;
    piece -= outer * pieces;
  }
  for (int cursor = 0; cursor < cursors; ++cursor)
    offsets[cursor] = piece * step * inner.strides[cursor];
  for (int n = 1; outer > 0; ++n) {
    const std::int64_t size = nest.axes[n].size;
    const std::int64_t rest = outer < size ? 0 : outer / size;
    const std::int64_t index = std::exchange(outer, rest) - rest * size;
    for (int cursor = 0; cursor < cursors; ++cursor)
      offsets[cursor] += index * nest.axes[n].strides[cursor];
  }
  return nest.count() == 0 ? 0 : std::min(step, inner.size - piece * step);
}

struct Job {
  const Recipe& recipe;
  const Layout& layout;
  const Tiling& tiling;
  const Cursors& starts;
};

/// One thread's walk over tiles. All of its state is in the scratch.
class Walker {
 public:
  Walker(const Job& job, Scratch& scratch) : job_(job), scratch_(scratch), frame_(scratch.frame) {}

  void prepare() {
    lay_out_buffers();
    const Layout& layout = job_.layout;
    frame_.rows_are_lanes = layout.rows_are_lanes;
    frame_.row_size = layout.along.count();
    frame_.failure.row = -1;
    frame_.extent[uniform] = {1, 1, 1};
    for (int n = 0; n < layout.cursor_count; ++n) {
      const std::int64_t along = layout.along.innermost().strides[n];
      const std::int64_t across = layout.across.innermost().strides[n];
      // An operand that is the same throughout a row is read as one line, a lane for each row.
      const bool lanes_go_across =
          layout.rows_are_lanes || job_.recipe.cursor_cadences[n] != per_element;

      frame_.cursors[n] = {job_.starts[n].data, 0, lanes_go_across ? along : across,
                           lanes_go_across ? across : along};
    }
    run(job_.recipe.setup);
  }

  void enter_group(std::int64_t group) {
    const std::int64_t rows = locate(job_.layout.across, job_.tiling.rows, group,
                                     job_.layout.cursor_count, scratch_.group_offsets.data());
    frame_.extent[per_row] = {1, rows, rows};
    enter_chunk(0);
  }

  void run_group(std::int64_t group) {
    enter_group(group);
    if (job_.tiling.chunks == 1) return run(job_.recipe.in_one_tile);
    for (const Stage& stage : job_.recipe.stages) run_stage(stage, {0, job_.tiling.chunks});
    run(job_.recipe.finish);
  }

  void run_stage(const Stage& stage, Range chunks) {
    run(stage.per_group);
    run_chunks(stage, chunks, scratch_.partial_results);
  }

  /// Folds partial results, one buffer for each reduction, into this thread's.
  void combine(const Reduction& reduction, const void* partial) {
    frame_.registers[reduction.combine.arguments[0]] = {partial, 1};
    reduction.combine.kernel(reduction.combine, frame_);
  }

  void run(const std::vector<Step>& steps) {
    for (const Step& step : steps) step.kernel(step, frame_);
  }

 private:
  void lay_out_buffers() {
    const Recipe& recipe = job_.recipe;
    const Tiling& tiling = job_.tiling;
    // Whole vectors, and an odd number of cache lines, so that buffers fall into different sets.
    const auto pitch_for = [&](std::int64_t count) {
      return ((count + 15) / 16 * recipe.widest_element / 4 | 1) * 64;
    };
    frame_.pitch = {128, pitch_for(tiling.rows), pitch_for(tiling.rows * tiling.length)};
    std::array<std::int64_t, 4> starts{};
    for (int cadence = 0; cadence < 3; ++cadence)
      starts[cadence + 1] = starts[cadence] + recipe.buffer_count[cadence] * frame_.pitch[cadence];
    const std::int64_t depth =
        tiling.chunks == 1 ? 0 : std::bit_width(static_cast<std::uint64_t>(tiling.chunks));
    const std::size_t lines =
        (starts[3] + depth * recipe.buffer_count[per_row] * frame_.pitch[per_row]) / 64;
    if (scratch_.memory.size() < lines) scratch_.memory.resize(lines);
    if (std::ssize(scratch_.registers) < recipe.register_count)
      scratch_.registers.resize(recipe.register_count);

    auto* memory = reinterpret_cast<std::byte*>(scratch_.memory.data());
    frame_.buffers = {memory, memory + starts[1], memory + starts[2]};
    frame_.registers = scratch_.registers.data();
    scratch_.partial_results = memory + starts[3];
  }

  void enter_chunk(std::int64_t chunk) {
    const int cursors = job_.layout.cursor_count;
    for (int n = 0; n < cursors; ++n) frame_.cursors[n].offset = scratch_.group_offsets[n];
    std::int64_t length = std::min(job_.tiling.length, frame_.row_size);
    if (chunk > 0) {
      std::array<std::int64_t, max_cursors> offsets;
      length = locate(job_.layout.along, job_.tiling.length, chunk, cursors, offsets.data());
      for (int n = 0; n < cursors; ++n) frame_.cursors[n].offset += offsets[n];
    }
    const std::int64_t rows = frame_.extent[per_row].count;
    frame_.extent[per_element] = frame_.rows_are_lanes ? Extent{length, rows, rows * length}
                                                       : Extent{rows, length, rows * length};
  }

  /// Reduces the two halves and combines them, so that rounding grows with the logarithm of a row.
  void run_chunks(const Stage& stage, Range chunks, std::byte* spare) {
    if (stage.reductions.empty() || chunks.end - chunks.begin == 1) {
      for (std::int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        enter_chunk(chunk);
        run(stage.per_tile);
      }
      return;
    }
    const std::int64_t middle = std::midpoint(chunks.begin, chunks.end);
    const std::int64_t pitch = frame_.pitch[per_row];
    run_chunks(stage, {chunks.begin, middle}, spare);
    std::byte* next = spare;
    for (const Reduction& reduction : stage.reductions) {
      std::memcpy(next, frame_.buffer_of(reduction.combine),
                  frame_.extent[per_row].count * reduction.element_bytes);
      next += pitch;
    }
    run_chunks(stage, {middle, chunks.end}, next);
    for (const Reduction& reduction : stage.reductions)
      combine(reduction, std::exchange(spare, spare + pitch));
  }

  const Job& job_;
  Scratch& scratch_;
  Frame& frame_;
};

/// For a few long rows: the threads share each stage, and meet to combine its reductions. The parts
/// are branches of the tree in which one thread would combine the chunks, so the bits are the same.
void share_chunks(const Job& job, std::int64_t group, std::span<Scratch> scratch, int threads) {
  const int parts = static_cast<int>(scratch.size());
  for (const Stage& stage : job.recipe.stages) {
    for_each_part(threads, parts, [&](int part) {
      Range chunks = {0, job.tiling.chunks};
      for (int half = parts / 2; half > 0; half /= 2)
        ((part & half) != 0 ? chunks.begin : chunks.end) = std::midpoint(chunks.begin, chunks.end);
      Walker walker(job, scratch[part]);
      walker.enter_group(group);
      walker.run_stage(stage, chunks);
      hwy::FlushStream();
    });
    for (const Reduction& reduction : stage.reductions) {
      const auto result_of = [&](int part) {
        return scratch[part].frame.buffer_of(reduction.combine);
      };
      for (int half = 1; half < parts; half *= 2) {
        for (int part = 2 * half - 1; part < parts; part += 2 * half)
          Walker(job, scratch[part]).combine(reduction, result_of(part - half));
      }
      for (int part = 0; part < parts - 1; ++part)
        std::memcpy(result_of(part), result_of(parts - 1), scratch[0].frame.pitch[per_row]);
    }
  }
  Walker(job, scratch.back()).run(job.recipe.finish);
}

}  // namespace

Tiling::Tiling(const Layout& layout, std::int64_t lanes, bool has_rows) {
  const std::int64_t along = std::max<std::int64_t>(layout.along.innermost().size, 1);
  const std::int64_t across = layout.across.innermost().size;
  const std::int64_t longest = layout.rows_are_lanes ? across : along;
  const bool stays_whole =
      longest <= (has_rows && !layout.rows_are_lanes ? longest_whole_row : tile_size);
  const std::int64_t width = stays_whole ? longest : tile_size;
  std::int64_t lines = layout.rows_are_lanes ? along : across;
  if (lines * width > largest_tile) {
    // A tile of whole vectors can be read and written where it lies.
    lines = std::max<std::int64_t>(tile_size / width, 1);
    const std::int64_t multiple = lanes / std::gcd(lanes, width);
    if (lines > multiple) lines -= lines % multiple;
  }
  rows = layout.rows_are_lanes ? width : lines;
  length = layout.rows_are_lanes ? lines : width;
  groups = piece_count(layout.across, rows);
  chunks = piece_count(layout.along, length);
}

bool Tiling::shares_chunks(int threads) const {
  return groups % threads != 0 && groups < 4 * std::int64_t{threads} && chunks > groups;
}

std::size_t Tiling::parts(int threads) const {
  if (!shares_chunks(threads)) return std::min<std::int64_t>(threads, groups);
  // Branches come in powers of two, and must be many to come out even on any other number.
  const auto team = static_cast<std::size_t>(threads);
  return std::min(std::has_single_bit(team) ? team : std::bit_ceil(4 * team),
                  std::bit_floor(static_cast<std::size_t>(chunks)));
}

void sweep(const Recipe& recipe, const Layout& layout, const Tiling& tiling, const Cursors& starts,
           std::span<Scratch> scratch, int threads) {
  const Job job{recipe, layout, tiling, starts};
  const int parts = static_cast<int>(scratch.size());
  if (tiling.shares_chunks(threads)) {
    for (Scratch& own : scratch) Walker(job, own).prepare();
    for (std::int64_t group = 0; group < tiling.groups; ++group)
      share_chunks(job, group, scratch, threads);
    return;
  }
  for_each_part(threads, parts, [&](int part) {
    Walker walker(job, scratch[part]);
    walker.prepare();
    const Range groups = share_of(tiling.groups, part, parts);
    for (std::int64_t group = groups.begin; group < groups.end; ++group) walker.run_group(group);
    hwy::FlushStream();
  });
}

}  // namespace spool::detail::cpu

#pragma once

// A formula as the CPU runs it: a list of steps, each a vector loop over one tile of the elements.
// Tiles are small enough for all intermediate values to stay in L1.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "spool/core/backend/layout.h"
#include "spool/core/formula/schedule.h"

namespace spool::detail::cpu {

using enum Cadence;

/// A tile is `lines` runs of `width` elements. A value's buffer holds them one after another.
struct Extent {
  std::int64_t lines;
  std::int64_t width;
  std::int64_t count;
};

/// Where the current tile lies in an operand, in elements.
struct Cursor {
  void* data;
  std::int64_t offset;
  std::int64_t line_stride;
  std::int64_t lane_stride;

  bool is_flat(const Extent& extent) const {
    return (lane_stride == 1 || extent.width == 1) &&
           (extent.lines == 1 || line_stride == extent.width);
  }
};

/// Where a value is: in a buffer, or in an operand's own memory. Either can be read in whole
/// vectors. Reals are f32 or f64 throughout a recipe, booleans are reals 0 and 1, integers are i64.
struct Register {
  const void* data;
  std::int64_t advance;  // 0 if one vector stands for a whole line, else 1
  // Elements to move on by at the end of a line. It lets a broadcast be read without being written
  // out, and is 0 unless lines are whole vectors of reals.
  std::int64_t skip = 0;

  /// From the start of one line to that of the next.
  std::int64_t pitch(std::int64_t width) const { return advance * width + skip; }
};

struct Frame;
struct Step;
using Kernel = void (*)(const Step& step, Frame& frame);

struct Step {
  Kernel kernel = nullptr;
  Cadence cadence = uniform;  // of the result
  int result = -1;            // a register
  std::array<int, 4> arguments = {-1, -1, -1, -1};
  int buffer = -1;
  int cursor = -1;  // of a load or a store; else of an output that the result may go straight into
  bool moves = false;  // it is a load or a store
  int message = 0;
  Scalar constant{};
};

/// The first `require` that was not met.
struct Failure {
  std::int64_t row = -1;
  int message = 0;
  Scalar shown{};
};

/// One thread's state while it runs a recipe.
struct Frame {
  std::array<Extent, 3> extent;  // by cadence
  std::array<std::byte*, 3> buffers;
  std::array<std::int64_t, 3> pitch;  // bytes from one buffer to the next
  Register* registers;
  bool rows_are_lanes;  // whether a row runs down a tile's lines, and not along one
  std::int64_t row_size;
  Failure failure;
  std::array<Cursor, max_cursors> cursors;

  void* buffer_of(const Step& step) const {
    return buffers[step.cadence] + step.buffer * pitch[step.cadence];
  }
};

struct Reduction {
  Step combine;  // folds its first argument, a partial result from elsewhere, into its second
  std::int64_t element_bytes;
};

/// One pass over a group of rows. A reduction's result is ready when its stage has ended.
struct Stage {
  std::vector<Step> per_group;
  std::vector<Step> per_tile;
  std::vector<Reduction> reductions;
};

struct Recipe : CompiledKernel {
  std::vector<Step> setup;
  std::vector<Stage> stages;
  std::vector<Step> finish;       // for each group
  std::vector<Step> in_one_tile;  // all but the setup, in order
  std::array<Cadence, max_cursors> cursor_cadences{};
  std::array<int, 3> buffer_count{};
  int register_count = 0;
  std::int64_t widest_element = 0;  // in bytes
  std::int64_t cost = 0;            // for each element, as `parts_for` counts work
};

}  // namespace spool::detail::cpu

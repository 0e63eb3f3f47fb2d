#pragma once

#include <span>

#include "spool/backends/cpu/formula/evaluator.h"
#include "spool/backends/cpu/formula/layout.h"
#include "spool/backends/cpu/parallel.h"

namespace spool::detail::cpu {

/// How the loops are cut into tiles. A tile covers `rows` neighbours on the innermost axis across
/// rows, a group, and `length` neighbours on the innermost axis along them, a chunk.
struct Tiling {
  Tiling(const Layout& layout, std::int64_t lanes, bool has_rows);

  /// Whether so many threads share each group, since there are too few groups to go round.
  bool shares_chunks(int threads) const;
  /// Into how many parts `sweep` cuts the work for so many threads.
  std::size_t parts(int threads) const;

  std::int64_t rows;
  std::int64_t length;
  std::int64_t groups;
  std::int64_t chunks;
};

/// Runs a recipe over all tiles, with one part of the work for each scratch. `starts` has each
/// operand's first element. Failures are left in the frames.
void sweep(const Recipe& recipe, const Layout& layout, const Tiling& tiling, const Cursors& starts,
           std::span<Scratch> scratch, int threads);

}  // namespace spool::detail::cpu

#pragma once

#include "spool/backends/cuda/device/formula_arguments.h"
#include "spool/backends/cuda/formula/outline.h"
#include "spool/backends/cuda/stream.h"

namespace spool::detail::cuda {

/// The slots, loops and packing of a call.
template <class Index>
FormulaArguments<Index> arguments_for(const FormulaCall& call, const Layout& layout,
                                      const Outline& outline);

/// For `teams` teams, each with `steps` packs to go through. Blocks that share rows are layers.
Grid grid_for_teams(std::int64_t teams, std::int64_t steps, bool packs_rows,
                    std::int64_t resident_blocks);

}  // namespace spool::detail::cuda

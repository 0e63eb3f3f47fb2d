#pragma once

#include "bench/bench.h"

namespace bench {

/// Prints what a workload's replayed step would cost an H100 at best, from the launches that the
/// CUDA backend makes for it: a line of JSON for all of them, and one for each kind.
void run_cost(const std::string& name, const Options& options);

}  // namespace bench

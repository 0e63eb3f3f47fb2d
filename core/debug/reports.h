#pragma once

#include <string>
#include <vector>

#include "spool/core/runtime/timers.h"
#include "spool/core/train/module.h"

namespace spool {

/// A table of the parameters, with their shapes and counts; which are tied; and the totals.
std::string summary(const Parameters& parameters);
template <Module M>
  requires(!Module<const M>)
std::string summary(const M& module) {
  return summary(Parameters(const_cast<M&>(module)));
}

/// The names of those that are not frozen and have no gradient. Ask between backward and the step.
std::vector<std::string> without_gradient(const Parameters& parameters);

/// A table of the layers, from the slowest, with their calls, times and peak memory.
std::string to_string(const Timers& timers);

/// Each call and the memory in use after it, as JSON that Perfetto and chrome://tracing open.
std::string to_trace(const Timers& timers);

}  // namespace spool

template <>
struct fmt::formatter<spool::Timers> : spool::detail::ToStringFormatter {};

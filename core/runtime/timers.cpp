#include "spool/core/runtime/timers.h"

#include <algorithm>

namespace spool {

void Timers::add(std::string_view layer, Timing LayerTiming::* direction, double seconds) {
  auto row = std::ranges::find(layers_, layer, &LayerTiming::layer);
  if (row == layers_.end()) row = layers_.insert(row, {std::string(layer)});
  Timing& timing = *row.*direction;
  ++timing.calls;
  timing.seconds += seconds;
}

}  // namespace spool

#pragma once

namespace spool {

/// One axis, by name.
struct AxisOptions {
  int axis = -1;  ///< a negative one counts from the end
};

}  // namespace spool

#pragma once

// How one call is shared among lanes.

#include <optional>

#include "spool/core/replay/plan.h"

namespace spool::detail {

/// Which bytes of a buffer each lane gets. Accesses with equal cuts give a lane the same bytes,
/// unless they are not cut at all.
struct Cut {
  // The buffer is periods of so many equal rows, of which each lane has a run.
  std::int64_t period = 0;
  std::int64_t rows = 0;
  // An access that does not keep to such rows agrees only with itself.
  const Geometry* irregular = nullptr;
  std::int64_t offset = 0;

  bool operator==(const Cut&) const = default;
  bool is_cut() const { return rows > 0; }
  /// Where a lane's part of the first period lies.
  Bytes share(int lane, int lanes) const;
};

/// The axis to cut along, if there is a good one: the outermost that comes out nearly even.
std::optional<int> axis_to_cut(const Call& call, int lanes);

/// For each of the call's accesses that have data, in the order of `for_each_access`.
std::vector<Cut> cuts_of(Plan& plan, Call& call, int axis, int lanes);

Call share_of_call(Plan& plan, const Call& call, int axis, int lane, int lanes);

}  // namespace spool::detail

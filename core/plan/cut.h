#pragma once

// How one call is shared among parts.

#include <optional>

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// Which bytes of a buffer each part gets. Accesses with equal cuts give a part the same bytes,
/// unless they are not cut at all.
struct Cut {
  // The buffer is periods of so many equal rows, of which each part has a run.
  std::int64_t period = 0;
  std::int64_t rows = 0;
  // An access that does not keep to such rows agrees only with itself.
  std::optional<Access> irregular{};

  bool operator==(const Cut& other) const;
  bool is_cut() const { return rows > 0; }
  /// Where a part's part of the first period lies.
  Bytes share(int part, int parts) const;
};

/// The axis to cut along, if there is a good one: the outermost that comes out nearly even.
std::optional<int> axis_to_cut(const Call& call, int parts);

/// For each of the call's accesses that have data, in the order of `for_each_access`.
std::vector<Cut> cuts_of(Plan& plan, Call& call, int axis, int parts);

Call share_of_call(Plan& plan, const Call& call, int axis, int part, int parts);

}  // namespace spool::detail

#pragma once

// How one call is cut into grains.

#include <optional>

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// Which bytes of a buffer each grain gets. Accesses with equal cuts give a grain the same bytes,
/// unless they are not cut at all.
struct Cut {
  // The buffer is periods of so many equal rows, of which each grain has a run.
  std::int64_t period = 0;
  std::int64_t rows = 0;
  // An access that does not keep to such rows agrees only with itself.
  std::optional<Access> irregular{};

  bool operator==(const Cut& other) const;
  bool is_cut() const { return rows > 0; }
  /// Where a grain's share of the first period lies.
  Bytes share(int grain, int grains) const;
};

/// The axis along which a call is cut. For a product it is one of the output's, or of the terms.
struct CutAxis {
  int axis = 0;
  bool is_summed = false;  // then each grain gives partial sums, which must be added up
};

/// Joins the leading axes of a formula where its operands allow, so that they can be cut as one.
void join_leading_axes(Plan& plan, Call& call);

/// The axis to cut along, if there is a good one: the outermost that comes out nearly even.
std::optional<CutAxis> axis_to_cut(const Call& call, int grains);

/// For each of the call's accesses that have data, in the order of `for_each_access`.
std::vector<Cut> cuts_of(Plan& plan, Call& call, CutAxis along, int grains);

/// What one more grain adds to the call's time, in the units of `work_of`.
std::int64_t cost_of_a_grain(const Call& call, CutAxis along);

/// Has a call that is cut along a summed axis write partial sums, one for each grain. Returns the
/// calls that add those up.
std::vector<Call> add_partial_sums(Plan& plan, Call& call, CutAxis along, int grains);

Call share_of_call(Plan& plan, const Call& call, CutAxis along, int grain, int grains);

}  // namespace spool::detail

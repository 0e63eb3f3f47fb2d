#pragma once

#include "spool/layers/authoring.h"
#include "spool/layers/normalization.h"

namespace spool::detail {

/// The base of a layer that maps each row along one axis to a row, and whose gradient is in terms
/// of its output.
struct AlongAxis : AxisOptions {
  void declare(Fields& f) { f("axis", axis, "The axis of a row."); }

  void infer(Inference& c) const {
    Axes(axis).resolve(c.input().shape());
    c.output_like(c.input(), c.floating_dtype());
  }
  void solve(Solving& c) const { c.same_as_input(); }
  void keep(Keep& keep) const { keep.unrounded_output(); }
};

}  // namespace spool::detail

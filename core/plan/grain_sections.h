#pragma once

// A section is a run of calls in which no grain reads or writes what another writes. In a recurrent
// model that is the whole forward pass, with a grain for each few sequences of the batch.

#include "spool/core/plan/cut.h"

namespace spool::detail {

struct Placed {
  Call call;
  int grains = 1;  // 1 if it is not in a section
  CutAxis along{};
  std::vector<Cut> cuts{};
  bool begins_section = false;

  template <class Visit>
  void for_each_cut(const Visit& visit) {
    std::size_t n = 0;
    call.for_each_access([&](Access& access) { visit(access, cuts.empty() ? Cut() : cuts[n++]); });
  }
};

/// Takes the plan's calls, and returns them in sections. The sizes alone decide those, and how many
/// grains each has.
std::vector<Placed> find_sections(Plan& plan);

}  // namespace spool::detail

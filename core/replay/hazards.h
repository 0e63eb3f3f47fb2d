#pragma once

// What the passes ask of calls before they move or join them. Doubt counts as a conflict.

#include <optional>

#include "spool/core/replay/plan.h"

namespace spool::detail {

inline bool is_same(const Access& a, const Access& b) {
  return a.buffer == b.buffer && a.offset == b.offset && a.geometry == b.geometry &&
         a.number == b.number;
}

/// The remainders, modulo `period`, of the offsets of its bytes. None if they are not one range.
std::optional<Bytes> within_period(const Access& access, std::int64_t period);
bool may_overlap(const Access& a, const Access& b);

/// Whether an output holds every byte of its buffer.
bool is_whole(const Plan& plan, const Access& output);

bool writes_outside(const Plan& plan, const Call& call);
/// Whether one may fail, and it shows whether the other ran first.
bool fault_orders(const Plan& plan, const Call& a, const Call& b);
bool must_keep_order(const Plan& plan, const Call& a, const Call& b);

}  // namespace spool::detail

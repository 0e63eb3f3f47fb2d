#pragma once

// What the passes ask of calls before they move or join them. Doubt counts as a conflict.

#include <optional>

#include "spool/core/plan/plan.h"

namespace spool::detail {

/// `question(a, b)`. If either has a variable, the plan assumes from now on that the answer stays.
template <class Question>
auto ask(const Access& a, const Access& b, Question question) {
  const auto answer = question(a, b);
  const Variable* variable = a.variable != nullptr ? a.variable : b.variable;
  if (variable == nullptr) return answer;
  variable->plan->assumptions.emplace_back([a, b, question, answer] {
    const auto as_now = [](const Access& access) {
      return Access{access.geometry, access.offset_now(), access.buffer, access.request,
                    access.number};
    };
    return question(as_now(a), as_now(b)) == answer;
  });
  return answer;
}

/// Whether the two are the same elements, or equal numbers.
bool is_same(const Access& a, const Access& b);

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

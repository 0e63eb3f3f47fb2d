// A temporary takes the smallest gap that fits when it is first used, and leaves it after its last
// use. The parts of a section drift apart, so what one leaves stays its own until the section ends.

#include <algorithm>
#include <map>
#include <set>

#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

class Gaps {
 public:
  /// The start of `size` bytes, or -1.
  std::int64_t take(std::int64_t size) {
    const auto best = by_size_.lower_bound({size, 0});
    if (best == by_size_.end()) return -1;
    const auto [room, start] = *best;
    remove(by_start_.find(start));
    if (room > size) give({start + size, start + room});
    return start;
  }

  /// Takes the gap that ends at `end`, and returns its start, or `end` if there is none.
  std::int64_t take_ending_at(std::int64_t end) {
    const auto after = by_start_.lower_bound(end);
    if (after == by_start_.begin()) return end;
    const auto before = std::prev(after);
    if (before->second != end) return end;
    const std::int64_t start = before->first;
    remove(before);
    return start;
  }

  void give(Bytes gap) {
    if (gap.size() == 0) return;
    gap.begin = take_ending_at(gap.begin);
    if (const auto after = by_start_.find(gap.end); after != by_start_.end()) {
      gap.end = after->second;
      remove(after);
    }
    by_start_.emplace(gap.begin, gap.end);
    by_size_.emplace(gap.size(), gap.begin);
  }

  void give_all_to(Gaps& other) {
    for (const auto& [begin, end] : by_start_) other.give({begin, end});
    *this = {};
  }

 private:
  void remove(std::map<std::int64_t, std::int64_t>::iterator gap) {
    by_size_.erase({gap->second - gap->first, gap->first});
    by_start_.erase(gap);
  }

  std::map<std::int64_t, std::int64_t> by_start_;  // to its end
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

struct Placement {
  std::vector<std::int64_t> starts;  // of each buffer
  std::int64_t size = 0;
};

/// Whole cache lines, so that no two parts write to one.
std::int64_t room_for(const Buffer& buffer) {
  return std::max<std::int64_t>((buffer.reach.end + 63) / 64, 1) * 64;
}

Placement place(Plan& plan, std::span<Call* const> calls) {
  std::vector<int> uses(plan.buffers.size());
  for (Call* call : calls) call->for_each_access([&](const Access& use) { ++uses[use.buffer]; });

  Placement placement{std::vector<std::int64_t>(plan.buffers.size(), -1)};
  Gaps open;     // to anyone
  Gaps own;      // to this part
  Gaps waiting;  // for the end of the section
  const Call* before = nullptr;
  for (Call* call : calls) {
    if (before != nullptr && (before->section != call->section || before->part != call->part))
      own.give_all_to(waiting);
    if (before != nullptr && before->section != call->section) waiting.give_all_to(open);
    before = call;

    call->for_each_access([&](const Access& use) {
      const Buffer& buffer = plan.buffers[use.buffer];
      std::int64_t& start = placement.starts[use.buffer];
      if (buffer.role != Buffer::Role::temporary || start >= 0) return;
      if (buffer.is_of_one_grain) start = own.take(room_for(buffer));
      if (start < 0) start = open.take(room_for(buffer));
      if (start >= 0) return;
      start = open.take_ending_at(placement.size);
      placement.size = start + room_for(buffer);
    });
    call->for_each_access([&](const Access& use) {
      const Buffer& buffer = plan.buffers[use.buffer];
      if (buffer.role != Buffer::Role::temporary || --uses[use.buffer] > 0) return;
      const std::int64_t start = placement.starts[use.buffer];
      Gaps& gaps = call->section < 0 ? open : buffer.is_of_one_grain ? own : waiting;
      gaps.give({start, start + room_for(buffer)});
    });
  }
  return placement;
}

}  // namespace

void plan_memory(Plan& plan) {
  std::vector<Call*> calls;
  calls.reserve(plan.calls.size());
  for (Call& call : plan.calls) calls.push_back(&call);
  // Lifetimes look the same backwards, and sometimes fit together better that way.
  const Placement forwards = place(plan, calls);
  std::ranges::reverse(calls);
  const Placement backwards = place(plan, calls);
  const Placement& best = backwards.size < forwards.size ? backwards : forwards;

  for (Call& call : plan.calls) {
    call.for_each_access([&](Access& use) {
      if (plan.buffers[use.buffer].role != Buffer::Role::temporary) return;
      use.offset += best.starts[use.buffer];
      use.buffer = 0;
    });
  }
  while (plan.buffers.size() > 1 && plan.buffers.back().role == Buffer::Role::temporary)
    plan.buffers.pop_back();
  plan.buffers.shrink_to_fit();
  plan.buffers[0] = {.is_written = true, .reach = {0, best.size}};
}

}  // namespace spool::detail

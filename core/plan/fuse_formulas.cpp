// Each formula looks back a little way for one over the same shape that it shares memory with. It
// moves up to that one, or that one moves down to it, if the calls between them allow.

#include <algorithm>

#include "spool/core/plan/fused_formula.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

constexpr std::size_t farthest_partner = 48;
constexpr int most_attempts = 4;

struct Group {
  explicit Group(Call first) : single(std::move(first)) {
    has_rows = single.is_map() && single.map().formula->has_rows();
    single.for_each_access(
        [&](const Access& access) { buffers |= std::uint64_t{1} << access.buffer % 64; });
  }
  const Call& call() const { return fused ? fused->call() : single; }

  Call single;
  std::unique_ptr<FusedFormula> fused;
  std::uint64_t buffers = 0;  // a filter: groups with no bit in common share none
  bool has_rows;
  bool is_gone = false;
};

/// With `needs_overlap`, it is not enough that they use different parts of one buffer, unless those
/// move from run to run: each new answer would need a new plan.
bool share_memory(const Call& a, const Call& b, bool needs_overlap) {
  for (const std::vector<Access>* ours : {&a.inputs, &a.outputs}) {
    for (const std::vector<Access>* theirs : {&b.inputs, &b.outputs}) {
      for (const Access& access : *ours) {
        const auto is_shared = [&](const Access& other) {
          const bool asks =
              needs_overlap && access.variable == nullptr && other.variable == nullptr;
          return asks ? may_overlap(access, other) : access.buffer == other.buffer;
        };
        if (access.has_data() && std::ranges::any_of(*theirs, is_shared)) return true;
      }
    }
  }
  return false;
}

/// Whether `plain`, which has no rows, may take on those of `other`.
bool may_get_rows(const Call& plain, const Call& other) {
  // A fault would name a row and not an element. And a large sum over the first axis is shared
  // among threads less well than other work.
  return !plain.may_fail && !(has_axis(other.map().along, 0) && other.map().shape->count() > 4096);
}

/// Whether it goes over its rows once, and keeps only their totals.
bool only_totals(const Call& call) {
  std::vector<bool> follows_total;
  for (const ir::Instruction& instruction : call.map().formula->program().code) {
    const bool has_total = std::ranges::any_of(
        instruction.arguments, [&](int source) { return source >= 0 && follows_total[source]; });
    if (has_total && is_reduction(instruction.op)) return false;
    follows_total.push_back(has_total || is_reduction(instruction.op));
  }
  const Shape totals = collapse(*call.map().shape, call.map().along);
  return !call.may_fail && std::ranges::all_of(call.outputs, [&](const Access& output) {
    return output.has_data() && output.shape() == totals;
  });
}

class Fusion {
 public:
  // The host's machine code cannot round, so there a formula that did would be left to the
  // interpreter.
  Fusion(Plan& plan, const PassOptions& options)
      : plan_(plan),
        is_on_device_(options.is_on_device()),
        empty_(is_on_device_ ? FusedFormula::rounding(plan) : FusedFormula()) {}

  void add(Call call) {
    Group next(std::move(call));
    if (!next.single.is_map() || !join(next)) groups_.push_back(std::move(next));
    finish_all_but(farthest_partner);
  }

  /// Moves all but so many of the last groups into the plan.
  void finish_all_but(std::size_t count) {
    for (; groups_.size() > count; groups_.pop_front()) {
      Group& group = groups_.front();
      if (group.is_gone) continue;
      plan_.calls.push_back(group.fused ? std::move(*group.fused).finish(plan_)
                                        : std::move(group.single));
    }
  }

 private:
  bool suits(const Group& earlier, const Group& later) const {
    const Call& a = earlier.call();
    const Call& b = later.call();
    // On the host one call less is worth little, and a formula that moves finds its operands cold.
    const bool needs_overlap = !is_on_device_ && b.map().shape->count() > 1024;
    if ((earlier.buffers & later.buffers) == 0 || !a.is_map() || a.map().shape != b.map().shape ||
        a.map().shape->count() == 0 || a.map().is_update != b.map().is_update ||
        fault_orders(plan_, a, b) || !share_memory(a, b, needs_overlap))
      return false;
    if (earlier.has_rows == later.has_rows) return a.map().along == b.map().along;
    // A device stores the elements while it sums them, and so need not read them back.
    if (is_on_device_ && later.has_rows && !a.may_fail && only_totals(b)) return true;
    return earlier.has_rows ? may_get_rows(b, a) : may_get_rows(a, b);
  }

  bool conflict(const Group& a, const Group& b) const {
    const auto is_plain = [](const Call& call) { return !call.may_fail && !call.is_ordered(); };
    if (a.is_gone || b.is_gone) return false;
    if ((a.buffers & b.buffers) == 0 && is_plain(a.call()) && is_plain(b.call())) return false;
    return must_keep_order(plan_, a.call(), b.call());
  }

  bool can_move_to_the_end(std::size_t place) const {
    for (std::size_t n = place + 1; n < groups_.size(); ++n) {
      if (conflict(groups_[place], groups_[n])) return false;
    }
    return true;
  }

  bool merge(Group& group, const Group& next) const {
    auto fused = std::make_unique<FusedFormula>(group.fused ? *group.fused : empty_);
    if ((!group.fused && !fused->append(group.single)) || !fused->append(next.single)) return false;
    group.fused = std::move(fused);
    group.buffers |= next.buffers;
    group.has_rows = group.has_rows || next.has_rows;
    return true;
  }

  bool join(const Group& next) {
    bool can_move_up = true;
    int attempts = 0;
    for (std::size_t back = 1; back <= groups_.size(); ++back) {
      const std::size_t place = groups_.size() - back;
      Group& group = groups_[place];
      if (!group.is_gone && suits(group, next)) {
        if ((can_move_up || can_move_to_the_end(place)) && merge(group, next)) {
          if (can_move_up) return true;
          groups_.push_back(std::move(group));
          groups_[place].is_gone = true;
          return true;
        }
        if (++attempts == most_attempts) return false;
      }
      can_move_up = can_move_up && !conflict(group, next);
    }
    return false;
  }

  Plan& plan_;
  bool is_on_device_;
  FusedFormula empty_;
  std::deque<Group> groups_;
};

}  // namespace

void fuse_formulas(Plan& plan, const PassOptions& options) {
  Fusion fusion(plan, options);
  for (Call& call : std::exchange(plan.calls, {})) fusion.add(std::move(call));
  fusion.finish_all_but(0);
}

}  // namespace spool::detail

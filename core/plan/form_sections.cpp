// The first call that is left opens a section, and later ones move up to it if all that they wait
// for is in earlier sections. A device gives a section's formulas one launch, or a few, and runs
// those beside its other calls.

#include <algorithm>
#include <optional>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// No call moves up this far, so none is compared with one that is further away.
constexpr std::size_t farthest_move = 512;
/// A formula with more elements takes longer than its launch does.
constexpr std::int64_t most_small_elements = 1 << 19;
/// A call that moves up makes its results early. Together those may take this share of what the
/// body holds anyway, or this many bytes.
constexpr double early_share = 0.12;
constexpr std::int64_t least_early_bytes = 1 << 20;

bool is_small_formula(const Call& call) {
  return call.is_map() && call.map().shape->count() <= most_small_elements;
}

bool is_update(const Call& call) { return call.is_map() && call.map().is_update; }

/// Whether it may have to wait for the host, so that nothing moves past it.
bool stands_alone(const Call& call) {
  return call.is_ordered() || std::holds_alternative<operation::LinearAlgebra>(call.operation);
}

/// For each call, the nearby ones that must wait for it.
class Waiting {
 public:
  explicit Waiting(const Plan& plan)
      : followers(plan.calls.size()),
        awaited(plan.calls.size()),
        plan_(plan),
        reads_(plan.buffers.size()),
        writes_(plan.buffers.size()) {
    for (std::size_t place = 0; place < plan.calls.size(); ++place) {
      wait_for_memory(place);
      wait_for_faults(place);
    }
  }

  std::vector<std::vector<std::size_t>> followers;
  std::vector<int> awaited;  // how many each waits for

 private:
  struct Touch {
    std::size_t call;
    const Access* access;
  };

  void add(std::size_t earlier, std::size_t later) {
    if (!followers[earlier].empty() && followers[earlier].back() == later) return;
    followers[earlier].push_back(later);
    ++awaited[later];
  }

  // A tensor from outside counts as a whole. Its offsets are the ones that change from run to run,
  // and each question about one would be asked again at every run.
  void wait_for(const std::vector<Touch>& touches, std::size_t place, const Access& access) {
    const bool is_temporary = plan_.buffers[access.buffer].role == Buffer::Role::temporary;
    for (auto touch = touches.rbegin();
         touch != touches.rend() && place - touch->call < farthest_move; ++touch) {
      if (!is_temporary || may_overlap(*touch->access, access)) add(touch->call, place);
    }
  }

  void wait_for_memory(std::size_t place) {
    const Call& call = plan_.calls[place];
    const std::size_t operands = call.inputs.size() + call.outputs.size();
    for (std::size_t n = 0; n < operands; ++n) {
      const Access& access = call.operand(n);
      if (!access.has_data()) continue;
      wait_for(writes_[access.buffer], place, access);
      if (n >= call.inputs.size()) wait_for(reads_[access.buffer], place, access);
    }
    for (std::size_t n = 0; n < operands; ++n) {
      const Access& access = call.operand(n);
      if (access.has_data())
        (n < call.inputs.size() ? reads_ : writes_)[access.buffer].push_back({place, &access});
    }
  }

  // An update reads the device's record of faults, so it is ordered with them even if it writes
  // only to a temporary.
  void wait_for_faults(std::size_t place) {
    const Call& call = plan_.calls[place];
    if (!call.may_fail && !is_update(call) && !writes_outside(plan_, call)) return;
    if (last_failing_) add(*last_failing_, place);
    if (!call.may_fail) return since_failing_.push_back(place);
    for (const std::size_t earlier : std::exchange(since_failing_, {})) add(earlier, place);
    last_failing_ = place;
  }

  const Plan& plan_;
  std::vector<std::vector<Touch>> reads_;  // of each buffer
  std::vector<std::vector<Touch>> writes_;
  std::optional<std::size_t> last_failing_;
  std::vector<std::size_t> since_failing_;
};

/// For each call, the bytes of the temporaries that it is the first to use.
std::vector<std::int64_t> bytes_made_by_calls(Plan& plan) {
  std::vector<bool> is_made(plan.buffers.size());
  std::vector<std::int64_t> made;
  for (Call& call : plan.calls) {
    made.push_back(0);
    call.for_each_access([&](const Access& access) {
      const Buffer& buffer = plan.buffers[access.buffer];
      if (buffer.role == Buffer::Role::temporary && !is_made[access.buffer])
        made.back() += buffer.reach.end;
      is_made[access.buffer] = true;
    });
  }
  return made;
}

/// Updates wait for each other, to share their launches. A small formula that would need a launch
/// of its own here waits too, since it may yet share one.
bool is_welcome(const Plan& plan, const std::vector<std::size_t>& section, const Call& call) {
  if (is_update(call) != is_update(plan.calls[section.front()])) return false;
  return !is_small_formula(call) || std::ranges::any_of(section, [&](std::size_t member) {
    return may_share_a_launch(plan.calls[member], call);
  });
}

}  // namespace

// A kernel takes the registers of its greediest formula, which would slow a large one down.
bool may_share_a_launch(const Call& a, const Call& b) {
  return a.is_map() && b.is_map() && is_update(a) == is_update(b) &&
         (a.map().formula == b.map().formula || (is_small_formula(a) && is_small_formula(b)));
}

void form_sections(Plan& plan, const PassOptions& options) {
  const std::size_t count = plan.calls.size();
  Waiting waiting(plan);
  const std::vector<std::int64_t> made = bytes_made_by_calls(plan);
  std::int64_t room =
      std::max(static_cast<std::int64_t>(early_share * static_cast<double>(options.live_bytes)),
               least_early_bytes);

  std::vector<std::size_t> order;
  std::vector<bool> has_moved(count);
  for (std::size_t first = 0; first < count; ++first) {
    if (has_moved[first]) {
      room += made[first];
      continue;
    }
    std::vector<std::size_t> section = {first};
    const std::size_t end = std::min(count, first + farthest_move);
    for (std::size_t n = first; n < end && !stands_alone(plan.calls[n]); ++n) {
      if (n == first || has_moved[n] || waiting.awaited[n] > 0 || made[n] > room ||
          !is_welcome(plan, section, plan.calls[n]))
        continue;
      section.push_back(n);
      has_moved[n] = true;
      room -= made[n];
    }
    for (const std::size_t member : section) {
      for (const std::size_t follower : waiting.followers[member]) --waiting.awaited[follower];
      if (section.size() > 1) plan.calls[member].section = static_cast<int>(first);
      order.push_back(member);
    }
  }

  std::vector<Call> before = std::exchange(plan.calls, {});
  plan.calls.reserve(count);
  for (const std::size_t place : order) plan.calls.push_back(std::move(before[place]));
}

}  // namespace spool::detail

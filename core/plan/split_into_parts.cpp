// A section is a run of calls in which no part reads or writes what another writes. In a recurrent
// model that is the whole forward pass, a part for each part of the batch.

#include <algorithm>

#include "spool/core/plan/cut.h"
#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// Less than this for each part is not worth a meeting of the threads.
constexpr std::int64_t least_part_work = 150'000;

/// Smaller shares are worth it only to keep a section going.
constexpr std::int64_t least_part_elements = 32;

struct Placed {
  Call call;
  int axis = 0;
  std::vector<Cut> cuts{};  // none if it is not in a section
  bool begins_section = false;
};

/// How a buffer has been used so far.
struct Usage {
  void add(const Cut& next, bool writes) {
    cut = !is_used || cut == next ? next : Cut();
    is_used = true;
    is_written = is_written || writes;
  }
  bool admits(const Cut& next, bool writes) const {
    return !is_used || !(is_written || writes) || (cut.is_cut() && cut == next);
  }

  Cut cut;  // if all agree
  bool is_used = false;
  bool is_written = false;
};

template <class Visit>
void for_each_cut(Placed& placed, const Visit& visit) {
  std::size_t n = 0;
  placed.call.for_each_access(
      [&](Access& access) { visit(access, placed.cuts.empty() ? Cut() : placed.cuts[n++]); });
}

class Sections {
 public:
  Sections(Plan& plan, int parts) : plan_(plan), parts_(parts) {}

  void add(Call call) {
    Placed next{std::move(call)};
    const std::optional<int> axis = axis_to_cut(next.call, parts_);
    if (!axis) {
      // A small call that the section does not depend on, nor it on the section, can go first.
      const bool is_small =
          next.call.is_map() && !next.call.may_fail && next.call.map().shape->count() <= 1024;
      if (!is_small || !admits(next)) close();
      return done_.push_back(std::move(next));
    }
    next.axis = *axis;
    next.cuts = cuts_of(plan_, next.call, *axis, parts_);
    if (!admits(next)) close();
    for_each_cut(next, [&](const Access& access, const Cut& cut) {
      usages_[access.buffer].add(cut, access.request != Request::skip);
    });
    may_fail_ = may_fail_ || next.call.may_fail;
    writes_outside_ = writes_outside_ || writes_outside(plan_, next.call);
    const bool is_tiny =
        next.call.is_map() && next.call.map().shape->count() < least_part_elements * parts_;
    if (!is_tiny) work_ += work_of(next.call);
    open_.push_back(std::move(next));
  }

  std::vector<Placed> finish() && {
    close();
    return std::move(done_);
  }

 private:
  bool admits(Placed& next) const {
    // A fault in one part does not stop the others, so nothing seen outside may be left half done.
    bool fits = !(may_fail_ && writes_outside(plan_, next.call)) &&
                !(writes_outside_ && next.call.may_fail);
    for_each_cut(next, [&](const Access& access, const Cut& cut) {
      const auto usage = usages_.find(access.buffer);
      fits = fits &&
             (usage == usages_.end() || usage->second.admits(cut, access.request != Request::skip));
    });
    return fits;
  }

  void close() {
    if (open_.empty()) return;
    open_[0].begins_section = true;
    for (Placed& placed : open_) {
      if (work_ < least_part_work * parts_) placed.cuts.clear();
      done_.push_back(std::move(placed));
    }
    open_.clear();
    usages_ = decltype(usages_)();
    work_ = 0;
    may_fail_ = writes_outside_ = false;
  }

  Plan& plan_;
  int parts_;
  std::vector<Placed> done_;
  std::vector<Placed> open_;
  std::unordered_map<int, Usage> usages_;
  std::int64_t work_ = 0;
  bool may_fail_ = false;
  bool writes_outside_ = false;
};

/// Makes a buffer for each part of every temporary that is always cut alike, so that a part can
/// reuse memory without waiting for the others. Returns the first of them, or -1, for each buffer.
std::vector<int> give_parts_buffers(Plan& plan, std::vector<Placed>& calls, int parts) {
  std::vector<Usage> usages(plan.buffers.size());
  for (Placed& placed : calls) {
    for_each_cut(placed, [&](const Access& access, const Cut& cut) {
      usages[access.buffer].add(cut, true);
    });
  }
  std::vector<int> firsts(usages.size(), -1);
  for (std::size_t n = 0; n < usages.size(); ++n) {
    const Cut& cut = usages[n].cut;
    if (plan.buffers[n].role != Buffer::Role::temporary || !cut.is_cut() || cut.irregular ||
        cut.period < plan.buffers[n].reach.end)
      continue;
    firsts[n] = static_cast<int>(plan.buffers.size());
    for (int part = 0; part < parts; ++part) {
      plan.buffers.push_back(
          {.is_written = true, .part = part, .reach = {0, cut.share(part, parts).size()}});
    }
  }
  return firsts;
}

/// The other temporaries are held for the whole of a section, so sections end before those that
/// begin or end in them come to much.
void shorten_sections(const Plan& plan, std::vector<Placed>& calls, const std::vector<int>& firsts,
                      std::int64_t most_bytes) {
  std::vector<std::pair<const Placed*, const Placed*>> lives(firsts.size());
  for (Placed& placed : calls) {
    placed.call.for_each_access([&](const Access& access) {
      auto& [birth, death] = lives[access.buffer];
      death = &placed;
      if (birth == nullptr) birth = death;
    });
  }
  std::int64_t bytes = 0;
  for (Placed& placed : calls) {
    placed.begins_section = placed.begins_section || bytes > most_bytes;
    if (placed.begins_section) bytes = 0;
    placed.call.for_each_access([&](const Access& access) {
      const Buffer& buffer = plan.buffers[access.buffer];
      const auto& [birth, death] = lives[access.buffer];
      if (buffer.role == Buffer::Role::temporary && firsts[access.buffer] < 0 &&
          (birth == &placed || death == &placed))
        bytes += buffer.reach.end;
    });
  }
}

}  // namespace

void split_into_parts(Plan& plan, const PassOptions& options) {
  const int parts = options.host_threads;
  Sections sections(plan, parts);
  for (Call& call : std::exchange(plan.calls, {})) sections.add(std::move(call));
  std::vector<Placed> calls = std::move(sections).finish();
  const std::vector<int> firsts = give_parts_buffers(plan, calls, parts);
  shorten_sections(plan, calls, firsts, std::max<std::int64_t>(options.live_bytes / 16, 256 << 10));

  int section = 0;
  for (auto begin = calls.begin(); begin != calls.end();) {
    if (begin->cuts.empty()) {
      plan.calls.push_back(std::move(begin++->call));
      continue;
    }
    const auto end = std::find_if(begin + 1, calls.end(), [](const Placed& placed) {
      return placed.begins_section || placed.cuts.empty();
    });
    for (int part = 0; part < parts; ++part) {
      for (const Placed& placed : std::span(begin, end)) {
        Call& share =
            plan.calls.emplace_back(share_of_call(plan, placed.call, placed.axis, part, parts));
        share.section = section;
        share.part = part;
        auto cut = placed.cuts.begin();
        share.for_each_access([&](Access& access) {
          const Cut& own = *cut++;
          if (firsts[access.buffer] < 0) return;
          access.offset -= own.share(part, parts).begin;
          access.buffer = firsts[access.buffer] + part;
        });
      }
    }
    ++section;
    begin = end;
  }
}

}  // namespace spool::detail

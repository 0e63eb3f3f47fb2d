// Each section's calls are written out grain by grain. A grain's tensors are small, so a product's
// result is still in the cache for the formula that follows it. The threads decide only which
// grains share their memory, as one part.

#include <algorithm>

#include "spool/core/plan/grain_sections.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// A thread that is early can take a part from another.
constexpr int parts_for_each_thread = 2;

/// Makes a buffer for each grain of every temporary that is always cut alike, so that a part can
/// reuse memory without waiting for the others. Returns the first of them, or -1, for each buffer.
std::vector<int> give_grains_buffers(Plan& plan, std::vector<Placed>& calls) {
  struct Sharing {
    Cut cut;  // if all agree
    int grains = 0;
  };
  std::vector<Sharing> sharings(plan.buffers.size());
  for (Placed& placed : calls) {
    placed.for_each_cut([&](const Access& access, const Cut& cut) {
      Sharing& own = sharings[access.buffer];
      const bool agrees = own.grains == 0 || (own.grains == placed.grains && own.cut == cut);
      own = {agrees ? cut : Cut(), placed.grains};
    });
  }
  std::vector<int> firsts(sharings.size(), -1);
  for (std::size_t n = 0; n < sharings.size(); ++n) {
    const auto& [cut, grains] = sharings[n];
    if (plan.buffers[n].role != Buffer::Role::temporary || !cut.is_cut() || cut.irregular ||
        cut.period < plan.buffers[n].reach.end)
      continue;
    firsts[n] = static_cast<int>(plan.buffers.size());
    for (int grain = 0; grain < grains; ++grain) {
      plan.buffers.push_back({.is_written = true,
                              .is_of_one_grain = true,
                              .reach = {0, cut.share(grain, grains).size()}});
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

void split_into_grains(Plan& plan, const PassOptions& options) {
  std::vector<Placed> calls = find_sections(plan);
  const std::vector<int> firsts = give_grains_buffers(plan, calls);
  shorten_sections(plan, calls, firsts, std::max<std::int64_t>(options.live_bytes / 16, 256 << 10));

  int section = 0;
  for (auto begin = calls.begin(); begin != calls.end();) {
    const int grains = begin->grains;
    if (grains == 1) {
      plan.calls.push_back(std::move(begin++->call));
      continue;
    }
    const auto end = std::find_if(begin + 1, calls.end(), [](const Placed& placed) {
      return placed.begins_section || placed.grains == 1;
    });
    const int threads = options.host_threads;
    const int parts = threads == 1 ? 1 : std::min(grains, parts_for_each_thread * threads);
    for (int grain = 0; grain < grains; ++grain) {
      for (const Placed& placed : std::span(begin, end)) {
        Call& share =
            plan.calls.emplace_back(share_of_call(plan, placed.call, placed.along, grain, grains));
        share.section = section;
        share.grain = grain;
        share.part = grain * parts / grains;
        auto cut = placed.cuts.begin();
        share.for_each_access([&](Access& access) {
          const Cut& own = *cut++;
          if (firsts[access.buffer] < 0) return;
          access.offset -= own.share(grain, grains).begin;
          access.buffer = firsts[access.buffer] + grain;
        });
      }
    }
    ++section;
    begin = end;
  }
}

}  // namespace spool::detail

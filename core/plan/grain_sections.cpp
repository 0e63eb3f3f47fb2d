#include "spool/core/plan/grain_sections.h"

#include <algorithm>

#include "spool/core/plan/hazards.h"

namespace spool::detail {
namespace {

/// Less than this for each grain is not worth a meeting of the threads.
constexpr std::int64_t least_grain_work = 150'000;
constexpr int most_grains = 128;

/// How some calls use their buffers.
class Uses {
 public:
  /// Those of a call that count. A summed call writes its outputs only after the section.
  enum class Accesses : std::uint8_t { all, inputs };

  /// Whether each grain of `next` depends on nothing but the same grain of those calls.
  bool admit(const Plan& plan, Placed& next, Accesses accesses = Accesses::all) const {
    // A fault in one grain does not stop the others, so nothing seen outside may be left half done.
    bool fits = !(may_fail_ && accesses == Accesses::all && writes_outside(plan, next.call)) &&
                !(writes_outside_ && next.call.may_fail);
    next.for_each_cut([&](const Access& access, const Cut& cut) {
      const bool writes = access.request != Request::skip;
      const auto found = buffers_.find(access.buffer);
      if (found == buffers_.end() || (writes && accesses == Accesses::inputs)) return;
      const Use& use = found->second;
      fits = fits && (!(use.is_written || writes) || (cut.is_cut() && use.cut == cut));
    });
    return fits;
  }

  void add(const Plan& plan, Placed& next, Accesses accesses = Accesses::all) {
    next.for_each_cut([&](const Access& access, const Cut& cut) {
      if (access.request == Request::skip || accesses == Accesses::all) add(access, cut);
    });
    may_fail_ = may_fail_ || next.call.may_fail;
    if (accesses == Accesses::all) note_outside(plan, next.call);
  }

  /// Adds what a call writes, as if that were not cut.
  void add_outputs(const Plan& plan, const Call& call) {
    for (const Access& output : call.outputs) {
      if (output.has_data()) add(output, Cut());
    }
    note_outside(plan, call);
  }

 private:
  struct Use {
    Cut cut;  // if all agree
    bool is_written = false;
  };

  void add(const Access& access, const Cut& cut) {
    Use& use = buffers_.try_emplace(access.buffer, Use{cut}).first->second;
    if (use.cut != cut) use.cut = Cut();
    use.is_written = use.is_written || access.request != Request::skip;
  }
  void note_outside(const Plan& plan, const Call& call) {
    writes_outside_ = writes_outside_ || writes_outside(plan, call);
  }

  std::unordered_map<int, Use> buffers_;
  bool may_fail_ = false;
  bool writes_outside_ = false;
};

/// Puts calls into sections, each with at most as many grains as it asks for. A small call that
/// does not fit the open section goes before it or after it, where nothing in it minds.
class Sections {
 public:
  struct Section {
    std::vector<std::size_t> before;
    std::vector<std::size_t> within;
    std::vector<std::size_t> after;  // a summed call is here too, for adding up its partial sums
  };

  static std::vector<Section> of(Plan& plan, std::span<Placed> calls) {
    Sections sections(plan, calls);
    for (std::size_t n = 0; n < calls.size(); ++n) sections.add(n);
    return std::move(sections.all_);
  }

 private:
  Sections(Plan& plan, std::span<Placed> calls) : plan_(plan), calls_(calls), all_(1) {}

  void add(std::size_t n) {
    Placed& next = calls_[n];
    std::optional<CutAxis> along;
    while (next.grains > 1 && !(along = axis_to_cut(next.call, next.grains))) next.grains /= 2;
    next.along = along.value_or(CutAxis());
    next.cuts = along ? cuts_of(plan_, next.call, *along, next.grains) : std::vector<Cut>();
    if (!all_.back().within.empty()) {
      if (next.grains == calls_[all_.back().within[0]].grains && try_within(n)) return;
      if (try_beside(n)) return;
      all_.emplace_back();
      within_ = after_ = {};
    }
    if (!along) return all_.back().before.push_back(n);
    try_within(n);
  }

  bool try_within(std::size_t n) {
    Placed& next = calls_[n];
    const auto accesses = next.along.is_summed ? Uses::Accesses::inputs : Uses::Accesses::all;
    if (!within_.admit(plan_, next, accesses) || !after_.admit(plan_, next, accesses)) return false;
    within_.add(plan_, next, accesses);
    all_.back().within.push_back(n);
    if (!next.along.is_summed) return true;
    after_.add_outputs(plan_, next.call);
    all_.back().after.push_back(n);
    return true;
  }

  bool try_beside(std::size_t n) {
    Placed& next = calls_[n];
    const std::int64_t largest = next.grains > 1 ? 1024 : 65536;
    if (!next.call.is_map() || next.call.may_fail || next.call.map().shape->count() > largest)
      return false;
    next.grains = 1;
    next.along = {};
    next.cuts.clear();
    if (within_.admit(plan_, next) && after_.admit(plan_, next)) {
      all_.back().before.push_back(n);
    } else {
      after_.add(plan_, next);
      all_.back().after.push_back(n);
    }
    return true;
  }

  Plan& plan_;
  std::span<Placed> calls_;
  Uses within_;
  Uses after_;
  std::vector<Section> all_;
};

/// As many grains as cost little. Some more may cost a little more, if a grain's tensors then fit
/// in the cache, or to keep many threads busy.
int grains_for(std::span<Placed> calls, const std::vector<std::size_t>& section) {
  std::int64_t work = 0;
  std::int64_t each = 0;
  std::int64_t largest = 0;
  for (const std::size_t n : section) {
    // A formula that would not fill a few vectors is cut only to keep a section going.
    const Call& call = calls[n].call;
    if (!call.is_map() || call.map().shape->count() >= 64) work += work_of(call);
    each += cost_of_a_grain(call, calls[n].along);
    calls[n].for_each_cut([&](const Access& access, const Cut& cut) {
      if (cut.is_cut())
        largest = std::max(largest, access.shape().count() * size_of(access.dtype()));
    });
  }
  if (work < 2 * least_grain_work || work < 2 * each) return 1;
  int grains = 2;
  for (; grains < most_grains && work >= least_grain_work * 2 * grains; grains *= 2) {
    const std::int64_t percent = grains < 16 || largest / grains > (64 << 10) ? 5 : 1;
    if (each * 2 * grains > work * percent / 100) break;
  }
  return grains;
}

}  // namespace

std::vector<Placed> find_sections(Plan& plan) {
  std::vector<Placed> calls;
  calls.reserve(plan.calls.size());
  for (Call& call : std::exchange(plan.calls, {})) {
    join_leading_axes(plan, call);
    calls.push_back({std::move(call), 2});
  }
  // A first try with two grains shows how much work there is in each stretch of the plan.
  for (const Sections::Section& section : Sections::of(plan, calls)) {
    const int grains = grains_for(calls, section.within);
    for (const std::size_t n : section.within) calls[n].grains = grains;
  }

  std::vector<Placed> done;
  done.reserve(calls.size());
  for (const auto& [before, within, after] : Sections::of(plan, calls)) {
    std::vector<Placed> later;
    for (const std::size_t n : after) {
      Placed& own = calls[n];
      if (own.grains == 1) {
        later.push_back(std::move(own));
        continue;
      }
      for (Call& total : add_partial_sums(plan, own.call, own.along, own.grains))
        later.push_back({std::move(total)});
    }
    if (!within.empty()) calls[within[0]].begins_section = true;
    for (const std::size_t n : before) done.push_back(std::move(calls[n]));
    for (const std::size_t n : within) done.push_back(std::move(calls[n]));
    std::ranges::move(later, std::back_inserter(done));
  }
  return done;
}

}  // namespace spool::detail

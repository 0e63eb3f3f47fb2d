#include "spool/core/replay/plan_cache.h"

#include <algorithm>
#include <cstdio>

namespace spool::detail {
namespace {

/// A family that needs more plans than this has values that start to change one after another.
constexpr int most_patient_plans = 2;
/// Making a dropped plan again this often is a pattern, and no longer bad luck.
constexpr int remade_before_notice = 16;
constexpr std::size_t most_dropped_keys = 1 << 16;

/// The buffers from outside that are likely to be other tensors in the next run, sorted.
std::vector<BufferName> restless_buffers(Transcript& transcript,
                                         std::span<const Tensor* const> arguments) {
  std::unordered_set<const Storage*> restless;
  for (const Tensor* argument : arguments) {
    if (!fields(*argument).is_parameter) restless.insert(fields(*argument).storage.get());
  }
  for (std::size_t n = 0; n < transcript.parameters.size(); ++n) {
    const ParameterState& before = *transcript.parameters[n].parameter->parameter;
    for (const Tensor* held : {&before.grad, &before.grad_rows, &before.grad_is_real})
      restless.insert(fields(*held).storage.get());
  }
  std::vector<BufferName> names;
  for (auto name = -static_cast<BufferName>(transcript.names.outside().size()); name < 0; ++name) {
    // One that only the transcript holds, such as an upload, is gone by the next run.
    const StorageRef& storage = transcript.names.outside(name).storage;
    if (storage.is_sole() || restless.contains(storage.get())) names.push_back(name);
  }
  return names;
}

}  // namespace

std::uint64_t hash_of(Backend& backend) {
  const bool is_host = backend.device().is_host();
  const std::uint64_t owner =
      is_host ? 1 : reinterpret_cast<std::uintptr_t>(&allocator_of(backend));
  return mix(owner, 2 * backend.threads() + backend.allows_tf32());
}

PlanCache::PlanCache(const ReplayOptions& options, ReplayStatistics& statistics)
    : options_(options), statistics_(statistics) {
  if (options.max_plans < 1)
    fail("replay: max_plans must be at least 1, not {}", options.max_plans);
  if (options.max_bytes < 0)
    fail("replay: max_bytes must be at least 0, not {}", options.max_bytes);
}

std::shared_ptr<PreparedPlan> PlanCache::plan_for(Transcript& transcript, const Ending& ending,
                                                  std::span<const Tensor* const> arguments,
                                                  Backend& backend) {
  const std::uint64_t key = mix(ending.structure, hash_of(backend));
  const std::uint64_t values_hash = transcript.fingerprint.values;
  Family& family = families_[key];
  const auto use = [&](Member& member) {
    member.last_use = ++uses_;
    return member.prepared;
  };
  for (Member& member : family.members) {
    if (member.prepared->has_values(values_hash)) return use(member);
  }
  std::vector<std::int64_t> values = values_of(transcript);
  for (Member& member : family.members) {
    if (member.prepared->adopt(values, values_hash)) return use(member);
  }

  std::vector<bool> is_variable = choose_variables(family, transcript, values);
  auto prepared =
      std::make_shared<PreparedPlan>(transcript, ending, std::move(values), std::move(is_variable),
                                     restless_buffers(transcript, arguments), backend);
  ++statistics_.plans;
  ++family.plans_made;
  note_remaking(key);
  // Those with the same variables stay: they hold where the new one's assumptions do not.
  std::erase_if(family.members, [&](const Member& member) {
    if (member.prepared->is_variable() == prepared->is_variable()) return false;
    --count_;
    bytes_ -= member.prepared->bytes();
    return true;
  });
  family.members.push_back({prepared, ++uses_});
  ++count_;
  bytes_ += prepared->bytes();
  while (count_ > options_.max_plans || (count_ > 1 && bytes_ > options_.max_bytes)) drop_oldest();
  return prepared;
}

std::vector<bool> PlanCache::choose_variables(const Family& family, const Transcript& transcript,
                                              std::span<const std::int64_t> values) const {
  if (family.members.empty()) return std::vector<bool>(values.size());
  const PreparedPlan& last = *family.members.back().prepared;
  std::vector<bool> is_variable = last.is_variable();
  std::vector<const Journal::Site*> sites;
  for (const Passage& passage : transcript.passages) {
    for (std::size_t n = passage.first_site; n < passage.end_site; ++n)
      sites.push_back(&passage.journal->sites[n]);
  }
  std::unordered_set<BufferName> restless;  // with new changes; a number has the buffer 0
  for (std::size_t n = 0; n < values.size(); ++n) {
    if (is_variable[n] || values[n] == last.planned_values()[n]) continue;
    is_variable[n] = true;
    restless.insert(sites[n]->buffer);
  }
  for (std::size_t n = 0; family.plans_made >= most_patient_plans && n < values.size(); ++n) {
    const bool has_value = sites[n]->buffer != 0 || sites[n]->kind != Variable::Kind::offset;
    if (has_value && restless.contains(sites[n]->buffer)) is_variable[n] = true;
  }
  return is_variable;
}

void PlanCache::drop_oldest() {
  auto family = families_.end();
  std::vector<Member>::iterator oldest;
  for (auto other = families_.begin(); other != families_.end(); ++other) {
    std::vector<Member>& members = other->second.members;
    const auto member = std::ranges::min_element(members, {}, &Member::last_use);
    if (member == members.end()) continue;
    if (family != families_.end() && member->last_use > oldest->last_use) continue;
    family = other;
    oldest = member;
  }
  --count_;
  bytes_ -= oldest->prepared->bytes();
  if (dropped_.size() == most_dropped_keys) dropped_.clear();
  dropped_.insert(family->first);
  family->second.members.erase(oldest);
  if (family->second.members.empty()) families_.erase(family);
}

void PlanCache::note_remaking(std::uint64_t key) {
  if (dropped_.erase(key) == 0 || ++remade_ != remade_before_notice) return;
  std::fputs(fmt::format("spool: replay keeps making the same plans again, since only {} of them "
                         "fit its options. Raise max_bytes or max_plans, or pad the sizes to "
                         "fewer.\n",
                         count_)
                 .c_str(),
             stderr);
}

const Tensor& PlanCache::block_for(const PreparedPlan& prepared, Backend& backend) {
  const std::int64_t bytes = prepared.plan().buffers[0].reach.end;
  Allocator& allocator = allocator_of(backend);
  if (block_.defined() && block_.count() >= bytes) {
    // Threads that take turns have a runtime each, and on the host any of them can use the block.
    const bool is_on_host = backend.device().is_host() && block_.device().is_host();
    if (is_on_host || fields(block_).storage->allocator == &allocator) return block_;
  }
  const bool had_one = std::exchange(block_, Tensor()).defined();
  // Nothing else would use the old one, and a run of ever larger ones would all stay cached.
  if (had_one) allocator.trim();
  return block_ = backend.empty({bytes}, DType::u8);
}

}  // namespace spool::detail

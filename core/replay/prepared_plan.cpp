#include "spool/core/replay/prepared_plan.h"

#include <algorithm>
#include <bit>

#include "spool/core/plan/hazards.h"
#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

using Kind = Variable::Kind;

Scalar number_from(std::int64_t value, bool is_integer) {
  return is_integer ? Scalar(value) : Scalar(std::bit_cast<double>(value));
}

void extend(Bytes& reach, const Bytes& bytes) {
  if (bytes.size() > 0)
    reach = {std::min(reach.begin, bytes.begin), std::max(reach.end, bytes.end)};
}

/// The most that the tensors which the calls make come to, if each is freed after its last use.
std::int64_t live_bytes_of(Plan& plan) {
  std::vector<int> uses(plan.buffers.size());
  for (Call& call : plan.calls)
    call.for_each_access([&](const Access& use) { ++uses[use.buffer]; });
  std::vector<bool> is_made(uses.size());
  std::int64_t now = 0;
  std::int64_t most = 0;
  const auto bytes_of = [&](const Access& use) {
    const Buffer& buffer = plan.buffers[use.buffer];
    const bool is_own =
        buffer.role == Buffer::Role::temporary || buffer.role == Buffer::Role::result;
    return is_own ? (buffer.reach.end + 63) / 64 * 64 : 0;
  };
  for (Call& call : plan.calls) {
    call.for_each_access([&](const Access& use) {
      if (!is_made[use.buffer]) now += bytes_of(use);
      is_made[use.buffer] = true;
    });
    most = std::max(most, now);
    call.for_each_access([&](const Access& use) {
      if (--uses[use.buffer] == 0 && plan.buffers[use.buffer].role == Buffer::Role::temporary)
        now -= bytes_of(use);
    });
  }
  return most;
}

/// Borrowed memory can lie inside another buffer without starting where that does.
void refuse_overlapping_loans(const Plan& plan, std::span<const Tensor> buffers) {
  const auto range_of = [&](std::size_t n) {
    const auto start = reinterpret_cast<std::intptr_t>(buffers[n].address());
    return Bytes{start + plan.buffers[n].reach.begin, start + plan.buffers[n].reach.end};
  };
  for (std::size_t loan = 1; loan < buffers.size(); ++loan) {
    if (fields(buffers[loan]).storage->allocator != nullptr) continue;
    for (std::size_t n = 1; n < buffers.size(); ++n) {
      if (n == loan || !(plan.buffers[n].is_written || plan.buffers[loan].is_written) ||
          !range_of(loan).intersects(range_of(n)))
        continue;
      fail(
          "replay: a borrowed tensor overlaps another, and the body writes to one of them; borrow "
          "the memory once, and take views of that");
    }
  }
}

}  // namespace

Ending::Ending(Transcript& transcript)
    : results(transcript.names.survivors()), structure(transcript.fingerprint.structure) {
  for (const BufferName result : results)
    structure = mix(mix(structure, result), transcript.names.bytes_of(result));
  for (const ParameterCopies::Moment& moment : transcript.parameters.moments()) {
    structure = mix(structure, ~moment.first_call);
    for (const ParameterCopies::State& state : moment.states) {
      for (const Tensor* held : {&state.grad, &state.grad_rows, &state.grad_is_real}) {
        const BufferName buffer = held->has_data() ? fields(*held).storage->name : 0;
        if (buffer > 0) outlasting_faults.push_back(buffer);
      }
    }
  }
  std::ranges::sort(outlasting_faults);
  outlasting_faults.erase(std::unique(outlasting_faults.begin(), outlasting_faults.end()),
                          outlasting_faults.end());
  for (const BufferName buffer : outlasting_faults) structure = mix(structure, buffer);
}

std::vector<std::int64_t> values_of(const Transcript& transcript) {
  std::vector<std::int64_t> values;
  for (const Passage& passage : transcript.passages) {
    const auto first = passage.journal->values.begin();
    values.insert(values.end(), first + passage.first_site, first + passage.end_site);
  }
  return values;
}

/// Turns a transcript into a plan's buffers and calls.
class PreparedPlan::Builder {
 public:
  Builder(PreparedPlan& prepared, const Transcript& transcript)
      : prepared_(prepared),
        plan_(prepared.plan_),
        transcript_(transcript),
        outside_(static_cast<int>(transcript.names.outside().size())),
        buffers_(outside_ + transcript.names.next_placeholder(), -1) {}

  void add_buffers(const Ending& ending, std::span<const BufferName> restless, bool is_on_device) {
    plan_.buffers.emplace_back();  // the block
    bool has_variable_number = false;
    std::size_t place = 0;
    for (const Passage& passage : transcript_.passages) {
      for (std::size_t n = passage.first_site; n < passage.end_site; ++n, ++place) {
        const Journal::Site& site = passage.journal->sites[n];
        has_variable_number |= site.kind != Kind::offset && prepared_.is_variable_[place];
        if (site.buffer >= 0 || buffer_of(site.buffer) >= 0) continue;
        const bool is_restless = std::ranges::binary_search(restless, site.buffer);
        add_buffer(site.buffer, {is_restless ? Buffer::Role::given : Buffer::Role::captured});
      }
    }
    for (const BufferName result : ending.results) {
      add_buffer(result,
                 {.role = Buffer::Role::result,
                  .outlasts_faults = std::ranges::binary_search(ending.outlasting_faults, result),
                  .reach = {0, transcript_.names.bytes_of(result)}});
    }
    if (is_on_device && has_variable_number) {
      plan_.number_buffer = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back({Buffer::Role::given});
    }
  }

  void add_calls() {
    const std::span moments = transcript_.parameters.moments();
    std::size_t moment = 0;
    plan_.calls.reserve(transcript_.fingerprint.calls);
    for (const Passage& passage : transcript_.passages) {
      const Journal::Site* site = passage.journal->sites.data() + passage.first_site;
      for (std::size_t n = passage.first_entry; n < passage.end_entry; ++n) {
        while (moment < moments.size() && moments[moment].first_call <= plan_.calls.size())
          ++moment;
        plan_.calls.push_back(call_of(passage.journal->entries[n], site));
        plan_.calls.back().moment = static_cast<int>(moment);
      }
    }
    // The block has space for a temporary only as far as the planned offsets reach.
    for (const MovingView& view : std::exchange(prepared_.moving_views_, {})) {
      const Buffer& buffer = plan_.buffers[view.buffer];
      if (buffer.role == Buffer::Role::captured || buffer.role == Buffer::Role::given) {
        prepared_.moving_views_.push_back(view);
        continue;
      }
      plan_.assumptions.emplace_back([view, reach = buffer.reach] {
        return view.bytes.size() == 0 || (view.bytes.begin + view.variable->shift >= reach.begin &&
                                          view.bytes.end + view.variable->shift <= reach.end);
      });
    }
  }

 private:
  int& buffer_of(BufferName name) { return buffers_[outside_ + name]; }

  void add_buffer(BufferName name, const Buffer& buffer) {
    buffer_of(name) = static_cast<int>(plan_.buffers.size());
    plan_.buffers.push_back(buffer);
    if (buffer.role != Buffer::Role::temporary) prepared_.names_.push_back(name);
  }

  Call call_of(const Journal::Entry& entry, const Journal::Site*& site) {
    Call call{entry.operation};
    call.inputs.reserve(entry.inputs);
    call.outputs.reserve(entry.outputs);
    for (int n = 0; n < entry.inputs; ++n) call.inputs.push_back(access_of(*site++));
    for (int n = 0; n < entry.outputs; ++n) call.outputs.push_back(access_of(*site++));
    if (call.is_map()) {
      const operation::Map map = call.map();
      for (Access& input : call.inputs) {
        if (input.geometry != nullptr && !input.has_data())
          input.geometry = plan_.geometry(input.dtype(), {}, {});
      }
      call = plan_.formula_call(*plan_.copy_of(*map.formula), *map.shape, map.along,
                                std::move(call.inputs), std::move(call.outputs));
      call.map().is_update = map.is_update;
    }
    call.may_fail = may_fail(call.operation);
    call.layer = plan_.text(entry.layer);
    return call;
  }

  Access access_of(const Journal::Site& site) {
    const std::size_t place = next_site_++;
    const std::int64_t value = prepared_.values_[place];
    Variable* variable = nullptr;
    if (prepared_.is_variable_[place])
      variable = &plan_.variables.emplace_back(
          Variable{.plan = &plan_, .site = place, .kind = site.kind, .planned = value});

    if (site.kind != Kind::offset) {
      const Scalar number = number_from(value, site.kind == Kind::integer);
      if (variable == nullptr) return plan_.number(number);
      variable->number = number;
      return {.number = &variable->number, .variable = variable};
    }
    if (site.geometry == nullptr) return {};
    Access access{
        plan_.geometry(site.geometry->dtype, site.geometry->shape, site.geometry->strides)};
    if (site.buffer == 0) return access;
    if (buffer_of(site.buffer) < 0) add_buffer(site.buffer, {});
    access = {access.geometry, value, buffer_of(site.buffer), site.request, nullptr, variable};
    Buffer& buffer = plan_.buffers[access.buffer];
    buffer.is_written = buffer.is_written || site.request != Request::skip;
    extend(buffer.reach, access.bytes());
    if (variable != nullptr)
      prepared_.moving_views_.push_back({variable, access.buffer, access.bytes()});
    return access;
  }

  PreparedPlan& prepared_;
  Plan& plan_;
  const Transcript& transcript_;
  int outside_;
  std::vector<int> buffers_;  // the plan's, by name
  std::size_t next_site_ = 0;
};

PreparedPlan::PreparedPlan(const Transcript& transcript, const Ending& ending,
                           std::vector<std::int64_t> values, std::vector<bool> is_variable,
                           std::span<const BufferName> restless, Backend& backend)
    : values_(std::move(values)),
      is_variable_(std::move(is_variable)),
      values_hash_(transcript.fingerprint.values),
      witness_(backend.empty({}, DType::u8)) {
  const bool is_on_host = backend.device().is_host();
  Builder builder(*this, transcript);
  builder.add_buffers(ending, restless, !is_on_host);
  builder.add_calls();

  figures.recorded_calls = std::ssize(plan_.calls);
  figures.live_bytes = live_bytes_of(plan_);
  optimize(plan_,
           {.live_bytes = figures.live_bytes, .host_threads = is_on_host ? backend.threads() : 0});
  plan_.calls.shrink_to_fit();
  routine_ = backend.prepare(plan_);

  figures.planned_calls = std::ranges::count(plan_.calls, 0, &Call::grain);
  for (const Buffer& buffer : plan_.buffers) {
    if (buffer.role == Buffer::Role::temporary || buffer.role == Buffer::Role::result)
      figures.planned_bytes += buffer.reach.end;
  }
  std::size_t bytes = sizeof *this + values_.size() * sizeof values_[0] +
                      plan_.assumptions.size() * (2 * sizeof(Access) + 64);
  // The routine needs about as much again for its addresses and its code.
  for (const Call& call : plan_.calls)
    bytes += 2 * (sizeof call + (call.inputs.size() + call.outputs.size()) * sizeof(Access));
  bytes_ = static_cast<std::int64_t>(bytes) + plan_.catalog_bytes();
}

bool PreparedPlan::adopt(std::span<const std::int64_t> values, std::uint64_t their_hash) {
  for (std::size_t site = 0; site < values.size(); ++site) {
    if (values[site] != values_[site] && !is_variable_[site]) return false;
  }
  values_hash_.reset();
  for (Variable& variable : plan_.variables) variable.set(values[variable.site]);
  if (!std::ranges::all_of(plan_.assumptions, [](const auto& holds) { return holds(); }))
    return false;
  for (const auto& [variable, buffer, bytes] : moving_views_)
    extend(plan_.buffers[buffer].reach,
           {bytes.begin + variable->shift, bytes.end + variable->shift});
  values_hash_ = their_hash;
  return true;
}

void PreparedPlan::run(Backend& backend, std::vector<Tensor>& buffers) {
  refuse_overlapping_loans(plan_, buffers);
  for (std::size_t n = 1; n < buffers.size(); ++n) {
    if (plan_.buffers[n].is_written) note_write(*fields(buffers[n]).storage.get());
  }
  for (std::size_t n = buffers.size(); n <= names_.size(); ++n)
    buffers.push_back(backend.empty({plan_.buffers[n].reach.end}, DType::u8));
  if (plan_.number_buffer >= 0) {
    const std::vector<std::int64_t> words = number_buffer_contents(plan_);
    buffers.push_back(backend.empty({std::ssize(words)}, DType::i64));
    backend.copy_from_host(words.data(), buffers.back());
  }
  routine_->run(backend, buffers);
}

}  // namespace spool::detail

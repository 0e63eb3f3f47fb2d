#include "spool/core/replay/trace.h"

#include <algorithm>
#include <numeric>

#include "spool/core/backend/allocator.h"
#include "spool/core/replay/recorder.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

thread_local Scope<Tracing*>* tracing = nullptr;

/// As in `Touched`.
constexpr std::array held_tensors = {&ParameterState::grad, &ParameterState::grad_is_real};

std::shared_ptr<const StorageRef> hold(const StorageRef& storage) {
  static std::mutex mutex;
  static std::unordered_map<const Storage*, std::weak_ptr<const StorageRef>> known;
  static std::size_t sweep_at = 0;
  if (!storage) return nullptr;
  const std::lock_guard guard(mutex);
  if (known.size() > sweep_at) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    sweep_at = 2 * known.size();
  }
  std::shared_ptr<const StorageRef> held = known[storage.get()].lock();
  if (!held) known[storage.get()] = held = std::make_shared<const StorageRef>(storage);
  return held;
}

bool is_like(const Tensor& model, bool is_stood_in_for, const Tensor& tensor) {
  if (model.defined() != tensor.defined() || model.dtype() != tensor.dtype() ||
      model.shape() != tensor.shape() || model.strides() != tensor.strides() ||
      fields(model).is_parameter != fields(tensor).is_parameter)
    return false;
  if (is_stood_in_for) return tensor.has_data();
  return shares_storage(model, tensor) && fields(model).offset == fields(tensor).offset;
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

/// Of the first of these calls.
std::string whereabouts(std::span<const Call> calls) {
  for (const Call& call : calls) {
    if (call.layer.empty() && !call.is_update) continue;
    return fmt::format(", {} {}", &call == calls.data() ? "in" : "before",
                       call.is_update ? "an optimizer's step" : call.layer);
  }
  return "";
}

}  // namespace

/// Runs a body on placeholders, and on copies of its parameters' states, so that nothing changes.
class Tracing {
 public:
  Tracing(Trace& trace, Backend& backend, Trace::Arguments held)
      : trace_(trace), recorder_(backend, trace.plan), held_(held) {}

  void record(const Replayer::Body& body, std::span<const Tensor> arguments) {
    {
      const Scope<Recorder*> recording(thread_state.recorder, &recorder_);
      const Scope<Tracing*> scope(tracing, this);
      std::vector<Tensor> given;
      given.reserve(arguments.size());
      for (const Tensor& argument : arguments)
        given.push_back(take(argument, trace_.arguments_.emplace_back()));
      for (const Tensor& result : body(given))
        trace_.results_.push_back(recorder_.add_result(result));
    }
    note_parameters();
    stand_ins_.clear();
    if (recorder_.memory().in_use > 0) {
      fail(
          "a tensor that the body made or was given outlives it, which a plan cannot repeat; "
          "return it, or assign() it to a tensor from outside");
    }
    recorder_.refuse_brief_loans();
    trace_.live_bytes = recorder_.memory().peak;
    trace_.fingerprints_ = std::move(recorder_.fingerprints);
    for (const Access& result : trace_.results_)
      trace_.ending_ = mix(trace_.ending_, recorder_.hash_of(result));
    put_outside_buffers_first();
  }

  ParameterState& state_of(const StorageRef& parameter) {
    if (parameter->name != 0) return *parameter->parameter;
    const auto [entry, is_new] = states_.try_emplace(parameter.get());
    if (is_new) {
      const ParameterState& real = *parameter->parameter;
      trace_.touched_.push_back({hold(parameter), real.is_frozen, {}});
      entry->second.is_frozen = real.is_frozen;
      for (std::size_t n = 0; n < held_tensors.size(); ++n)
        entry->second.*held_tensors[n] = take(real.*held_tensors[n], trace_.touched_.back().had[n]);
    }
    return entry->second;
  }

 private:
  /// What the body gets for `tensor`.
  Tensor take(const Tensor& tensor, Trace::Given& given) {
    if (tensor.has_data() && tensor.device() != recorder_.device()) {
      fail("a plan runs on one device, here {}, and was given a tensor on {}", recorder_.device(),
           tensor.device());
    }
    if (!tensor.has_data() || fields(tensor).is_parameter || held_ == Trace::Arguments::by_identity)
      return given.model = tensor;
    given.model = without_data(tensor);
    // The second owner keeps layers from overwriting it.
    stand_ins_.push_back(recorder_.stand_in_for(tensor));
    given.buffer = recorder_.access_to(stand_ins_.back()).buffer;
    return stand_ins_.back();
  }

  void note_parameters() {
    for (Trace::Touched& touched : trace_.touched_) {
      const ParameterState& state = states_[touched.parameter->get()];
      touched.is_frozen = state.is_frozen;
      for (std::size_t n = 0; n < held_tensors.size(); ++n)
        touched.has[n] = recorder_.add_result(state.*held_tensors[n]);
      for (const std::uint64_t word :
           {std::uint64_t{reinterpret_cast<std::uintptr_t>(touched.parameter->get())},
            recorder_.hash_of(touched.has[0]), recorder_.hash_of(touched.has[1]),
            static_cast<std::uint64_t>(state.is_frozen)})
        trace_.ending_ = mix(trace_.ending_, word);
    }
    states_.clear();
  }

  void put_outside_buffers_first() {
    Plan& plan = trace_.plan;
    std::vector<Buffer> ordered(1);
    std::vector<int> places(plan.buffers.size());
    trace_.captured_.emplace_back();
    for (const bool is_outside : {true, false}) {
      for (std::size_t n = 0; n < places.size(); ++n) {
        if ((plan.buffers[n].role != Buffer::Role::temporary) != is_outside) continue;
        places[n] = static_cast<int>(ordered.size());
        ordered.push_back(plan.buffers[n]);
        const StorageRef& storage = recorder_.captured[n];
        if (is_outside) trace_.captured_.push_back(hold(storage));
        if (storage) trace_.captured_at_.emplace(storage->block.get(), places[n]);
      }
    }
    plan.buffers = std::move(ordered);
    const auto renumber = [&](auto& use) { use.buffer = use.buffer < 0 ? -1 : places[use.buffer]; };
    for (Call& call : plan.calls) call.for_each_access(renumber);
    std::ranges::for_each(trace_.arguments_, renumber);
    std::ranges::for_each(trace_.results_, renumber);
    for (Trace::Touched& touched : trace_.touched_) {
      std::ranges::for_each(touched.had, renumber);
      std::ranges::for_each(touched.has, renumber);
    }
  }

  Trace& trace_;
  Recorder recorder_;
  Trace::Arguments held_;
  std::vector<Tensor> stand_ins_;
  std::unordered_map<const Storage*, ParameterState> states_;
};

ParameterState& recorded_state(const StorageRef& parameter) {
  return tracing->value->state_of(parameter);
}

Trace::Trace(const Replayer::Body& body, std::span<const Tensor> arguments, Backend& backend,
             Arguments held, std::int64_t expected_calls)
    : witness_(backend.empty({}, DType::u8)),
      threads_(backend.threads()),
      mode_(current_mode()),
      has_fixed_mode_(thread_state.mode != nullptr) {
  plan.calls.reserve(expected_calls);
  Tracing(*this, backend, held).record(body, arguments);
}

template <class Visit>
bool Trace::all_given(std::span<const Tensor> arguments, const Visit& visit) const {
  for (std::size_t n = 0; n < arguments.size(); ++n) {
    if (!visit(arguments_[n], arguments[n])) return false;
  }
  return std::ranges::all_of(touched_, [&](const Touched& touched) {
    const ParameterState& state = *(*touched.parameter)->parameter;
    return visit(touched.had[0], state.grad) && visit(touched.had[1], state.grad_is_real);
  });
}

bool Trace::holds_for(std::span<const Tensor> arguments, Backend& backend) const {
  const auto is_as_frozen = [](const Touched& touched) {
    return (*touched.parameter)->parameter->is_frozen == touched.was_frozen;
  };
  const auto fits = [&](const Given& given, const Tensor& tensor) {
    return is_like(given.model, given.buffer >= 0, tensor) &&
           (!tensor.has_data() || tensor.device() == backend.device());
  };
  return fields(witness_).storage->allocator == &allocator_of(backend) &&
         threads_ == backend.threads() && mode_ == current_mode() &&
         has_fixed_mode_ == (thread_state.mode != nullptr) &&
         arguments.size() == arguments_.size() && all_given(arguments, fits) &&
         std::ranges::all_of(touched_, is_as_frozen) && !shares_written_memory(arguments);
}

bool Trace::shares_written_memory(std::span<const Tensor> arguments) const {
  std::unordered_map<const void*, bool> seen;  // and whether it is written
  const auto is_written = [&](const Given& given, const Tensor&) {
    return given.buffer >= 0 && plan.buffers[given.buffer].is_written;
  };
  const bool writes_given = !all_given(arguments, std::not_fn(is_written));
  return !all_given(arguments, [&](const Given& given, const Tensor& tensor) {
    if (given.buffer < 0) return true;
    const void* memory = fields(tensor).storage->block.get();
    const bool writes = is_written(given, tensor);
    const auto captured = captured_at_.find(memory);
    if (captured != captured_at_.end() && (writes || plan.buffers[captured->second].is_written))
      return false;
    if (!writes_given) return true;
    const auto [earlier, is_new] = seen.emplace(memory, writes);
    return is_new || !(writes || earlier->second);
  });
}

std::int64_t Trace::handle_count() const {
  std::int64_t count = 0;
  for (const Held& held : captured_) count += held ? (*held)->owners.load() : 0;
  return count;
}

std::string Trace::difference_to(const Trace& later) const {
  const auto [old_call, new_call] = std::ranges::mismatch(fingerprints_, later.fingerprints_);
  if (new_call != later.fingerprints_.end()) {
    const std::int64_t place = new_call - later.fingerprints_.begin();
    const Call& call = later.plan.calls[place];
    return fmt::format("at call {} of {}{}, which is now {}", place + 1, later.fingerprints_.size(),
                       whereabouts(std::span(later.plan.calls).subspan(place)),
                       to_string(later.plan, call));
  }
  if (old_call != fingerprints_.end()) {
    return fmt::format("in making {} calls and not {}", later.fingerprints_.size(),
                       fingerprints_.size());
  }
  return ending_ == later.ending_ ? "" : "in what it returns, or in the gradients that it leaves";
}

void Trace::bind(std::span<const Tensor> arguments, Backend& backend,
                 std::vector<Tensor>& buffers) const {
  buffers.resize(captured_.size());
  all_given(arguments, [&](const Given& given, const Tensor& tensor) {
    if (given.buffer >= 0) buffers[given.buffer] = tensor;
    return true;
  });
  for (std::size_t n = 1; n < buffers.size(); ++n) {
    const Buffer& buffer = plan.buffers[n];
    if (buffer.role == Buffer::Role::captured) fields(buffers[n]).storage = *captured_[n];
    if (buffer.role == Buffer::Role::result)
      buffers[n] = backend.empty({buffer.reach.end}, DType::u8);
    if (buffer.is_written) ++fields(buffers[n]).storage->version;
  }
  refuse_overlapping_loans(plan, buffers);
}

std::vector<Tensor> Trace::finish(std::span<const Tensor> buffers) const {
  for (const Touched& touched : touched_) {
    // What has not changed is not written, since other threads may be reading it.
    ParameterState& state = *(*touched.parameter)->parameter;
    if (touched.is_frozen != touched.was_frozen) state.is_frozen = touched.is_frozen;
    for (std::size_t n = 0; n < held_tensors.size(); ++n) {
      Tensor& held = state.*held_tensors[n];
      if (touched.has[n].has_data() || held.defined()) held = tensor_of(touched.has[n], buffers);
    }
  }
  std::vector<Tensor> results;
  results.reserve(results_.size());
  for (const Access& result : results_) results.push_back(tensor_of(result, buffers));
  return results;
}

}  // namespace spool::detail

#include "spool/core/replay/follower.h"

#include <algorithm>
#include <typeinfo>

#include "spool/core/tape/layer_call.h"

namespace spool::detail {
namespace {

/// The random stream is the one tensor that a pure layer uses without being given it.
constexpr BufferName random_stream = -1;

bool any_may_fail(std::span<const Journal::Entry> entries) {
  return std::ranges::any_of(entries, [](const auto& entry) { return may_fail(entry.operation); });
}

}  // namespace

/// While it lives, a layer's or a backward pass's own code is running, and what that calls is
/// part of it.
class Follower::WithinLayer {
 public:
  WithinLayer(Follower& follower, const Mark& start) : follower_(follower), start_(start) {
    follower.recorder_.is_within_layer = follower.has_run_a_layer_ = true;
  }
  // NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had
  ~WithinLayer() {
    follower_.recorder_.is_within_layer = false;
    Transcript& transcript = follower_.transcript_;
    if (any_may_fail(std::span(transcript.recorded.entries).subspan(start_.entries)))
      transcript.parameters.before_possible_fault(start_.fingerprint.calls);
  }
  WithinLayer(const WithinLayer&) = delete;
  WithinLayer& operator=(const WithinLayer&) = delete;

 private:
  Follower& follower_;
  const Mark& start_;
};

Follower::Follower(Runtime& runtime, Backend& backend, FollowerMemory& memory, Pace pace)
    : transcript_(memory.transcript),
      names_(transcript_.names),
      shortcuts_(memory.shortcuts),
      tapes_(memory.tapes),
      recorder_(backend, transcript_),
      pace_(pace),
      device_hash_(std::hash<std::string_view>()(backend.device().backend())) {
  for (TapeLog& log : tapes_) log.end();
  names_.begin(backend.device());
  names_.place_of(runtime.random().state());
  shortcuts_.begin_run();
}

Backend& Follower::route(Backend& backend) {
  if (&backend != &recorder_.below()) {
    transcript_.refuse(
        fmt::format("a plan runs on one runtime, here that of {}, and the body uses another, on {}",
                    recorder_.device(), backend.device()));
  }
  return recorder_;
}

ParameterState* Follower::state_for(const Tensor& parameter) {
  return transcript_.parameters.state_for(parameter);
}

TapeLog& Follower::log_of(TapeContents& tape) {
  return last_log_ != nullptr && last_log_->is_of(tape) ? *last_log_ : find_log(tape);
}

[[gnu::noinline]] TapeLog& Follower::find_log(TapeContents& tape) {
  auto log = std::ranges::find_if(tapes_, [&](const TapeLog& known) { return known.is_of(tape); });
  if (log == tapes_.end()) {
    log = std::ranges::find_if_not(tapes_, &TapeLog::is_open);
    if (log == tapes_.end()) {
      tapes_.emplace_back();
      log = std::prev(tapes_.end());
    }
    log->begin(tape);
  }
  return *(last_log_ = &*log);
}

void Follower::before_watching(TapeContents& tape, const Tensor& tensor) {
  TapeLog& log = log_of(tape);
  log.catch_up(names_);
  std::uint64_t key = 1;
  add_to_key(key, tensor, &tape);
  log.add_to_hash(key);
}

void Follower::before_opening(TapeContents& tape) {
  TapeLog& log = log_of(tape);
  log.catch_up(names_);
  log.needs_every_node = true;
}

inline bool Follower::add_to_key(std::uint64_t& key, const Tensor& tensor,
                                 const TapeContents* tape) {
  const TensorFields& self = fields(tensor);
  const auto [buffer, offset] = names_.place_of(tensor);
  bool is_followed = tape != nullptr && buffer != 0;
  std::uint64_t role = self.defined ? 1 : 0;
  if (self.is_parameter && buffer != 0) {
    if (buffer > 0) own_parameters_.push_back(self.storage);
    is_followed = !transcript_.parameters.is_frozen(tensor, buffer) && is_followed;
    role = is_followed ? 3 : 2;
    if (self.storage->parameter->is_sparse) key = mix(key, 1);
  } else {
    is_followed = is_followed && self.origin.serial == tape->serial();
    if (is_followed) role = 4 + self.origin.number;
  }
  const std::uint64_t place =
      (role << 32 | static_cast<std::uint32_t>(buffer)) + offset * 0xD6E8FEB86659FD93;
  key = mix(key ^ hash_of(self.dtype, self.shape, self.strides), place);
  return is_followed;
}

std::uint64_t Follower::key_of_place() const {
  return mix(device_hash_, transcript_.fingerprint.calls << 32 | names_.next_placeholder());
}

Follower::Mark Follower::mark() const {
  return {transcript_.fingerprint, transcript_.recorded.entries.size(),
          transcript_.recorded.sites.size(), names_.outside().size(), names_.next_placeholder()};
}

inline void Follower::take(const Shortcut& shortcut) {
  if (shortcut.may_fail)
    transcript_.parameters.before_possible_fault(transcript_.fingerprint.calls);
  if (shortcut.change.calls > 0) transcript_.append(shortcut.calls, shortcut.change);
  names_.skip_placeholders(shortcut.placeholders);
  for (const BufferName buffer : shortcut.written) ++names_.version_of(buffer);
}

// A step of small operations spends much of its time here, so all that a shortcut needs is inlined.
[[gnu::flatten]] bool Follower::take_call(LayerCall& call) {
  if (recorder_.is_within_layer) return false;
  AnyLayer& layer = call.layer;
  const LayerInfo& info = layer.info();
  TapeContents* tape = innermost(thread_state.tape);
  if (tape != nullptr && tape->is_consumed()) tape = nullptr;
  const std::size_t outside_before = names_.outside().size();
  const std::size_t parameters_before = transcript_.parameters.size();

  std::uint64_t key = mix(key_of_place(), reinterpret_cast<std::uintptr_t>(&typeid(layer)) +
                                              static_cast<int>(current_mode()));
  if (layer.is_pure()) key = mix(key, layer.settings_hash());
  bool is_followed = false;
  for (int n = 0; n < std::ssize(call.inputs); ++n) {
    const Argument& input = call.inputs[n];
    is_followed |= add_to_key(key, input.tensor(), tape) && !info.inputs[n].is_constant;
    // The layer may overwrite such an input, unless it is given that very handle twice.
    if (input.moved() != nullptr && is_unshared(input.tensor())) key = mix(key, n + 1);
  }
  TapeLog* log = tape != nullptr ? &log_of(*tape) : nullptr;
  const bool may_skip =
      layer.is_pure() && may_take_shortcuts() && (log == nullptr || !log->needs_every_node);
  if (!is_followed) log = nullptr;
  if (log != nullptr) log->add_to_hash(key);

  const std::size_t calls_before = transcript_.fingerprint.calls;
  if (const Shortcut* shortcut = may_skip ? shortcuts_.find(key) : nullptr) {
    take(*shortcut);
    if (shortcut->overwritten_input >= 0) {
      // Handing the storage on spares two atomic changes of its count of owners.
      Tensor& input = *call.inputs[shortcut->overwritten_input].moved();
      if (fields(input).storage->name == shortcut->outputs[0].place.buffer)
        fields(call.outputs[0]).storage = std::move(fields(input).storage);
      leave_undefined(input);
    }
    for (std::size_t n = 0; n < call.outputs.size(); ++n)
      shortcut->outputs[n].draw(call.outputs[n], names_);
    if (shortcut->node && log != nullptr) log->defer(*shortcut, info, call.outputs, names_);
  } else {
    run_layer(call, may_skip ? key : 0, log);
  }

  // A mere view leaves a tensor from outside unnamed, so that its name and base come from the view.
  if (log == nullptr && transcript_.fingerprint.calls == calls_before &&
      transcript_.parameters.size() == parameters_before)
    names_.forget_outside_after(outside_before);
  return true;
}

[[gnu::noinline]] void Follower::run_layer(LayerCall& call, std::uint64_t key, TapeLog* log) {
  if (log != nullptr) {
    log->catch_up(names_);
    log->has_impure_layer = log->has_impure_layer || key == 0;
  }
  // The layer may overwrite an input, so they are described first.
  const bool is_kept = key != 0 && shortcuts_.is_worth_keeping(key);
  std::vector<Shortcut::NodeParts::Input> inputs;
  for (std::size_t n = 0; is_kept && n < call.inputs.size(); ++n) {
    const Tensor& input = call.inputs[n].tensor();
    inputs.push_back(
        {sketch_of(input), false, fields(input).is_parameter, fields(input).origin.number});
  }

  const Mark start = mark();
  try {
    const WithinLayer within(*this, start);
    call.proceed();
  } catch (...) {
    if (log != nullptr) log->has_impure_layer = true;  // its key is in the hash, but it has no node
    throw;
  }
  std::vector<BufferName> kept;
  if (call.node != nullptr && log != nullptr) {
    for_each_kept(*call.node, [&](const Edge& edge) {
      const BufferName buffer = names_.place_of(edge.slot->value).buffer;
      log->note_kept(buffer, names_, edge.version);
      if (is_kept) kept.push_back(buffer);
    });
  }

  const auto is_given = [&](const Journal::Site& site) {
    return site.buffer >= random_stream || std::ranges::any_of(inputs, [&](const auto& input) {
             return input.sketch.place.buffer == site.buffer;
           });
  };
  if (!is_kept ||
      !std::ranges::all_of(std::span(transcript_.recorded.sites).subspan(start.sites), is_given))
    return;
  Shortcut* shortcut = begin_shortcut(key, start);
  if (shortcut == nullptr) return;
  shortcut->outputs.reserve(call.outputs.size());
  for (const Tensor& output : call.outputs) shortcut->outputs.push_back(sketch_of(output));
  shortcut->kept.assign(kept.begin(), kept.end());
  for (int n = 0; n < std::ssize(inputs); ++n) {
    if (inputs[n].sketch.geometry != nullptr && !call.inputs[n].tensor().defined())
      shortcut->overwritten_input = n;
  }
  if (call.node != nullptr) {
    shortcut->node = std::make_unique<Shortcut::NodeParts>();
    Shortcut::NodeParts& parts = *shortcut->node;
    parts.layer = call.layer.copy_into(parts.memory);
    parts.mode = call.node->mode;
    parts.inputs = std::move(inputs);
    for (std::size_t n = 0; n < parts.inputs.size(); ++n)
      parts.inputs[n].wants_grad = call.node->inputs[n].wants_grad;
    for (const Edge& edge : call.node->stashed)
      parts.stashed.push_back(sketch_of(edge.slot->value));
  }
  shortcuts_.keep(*shortcut);
}

Shortcut* Follower::begin_shortcut(std::uint64_t key, const Mark& start) {
  // A tensor from outside that it found by itself, such as an upload, would be missing next time.
  if (names_.outside().size() != start.outside) return nullptr;
  const Journal& recorded = transcript_.recorded;
  const Fingerprint& now = transcript_.fingerprint;
  const auto since = [](const auto& items, std::size_t first) {
    return std::vector(items.begin() + first, items.end());
  };
  Shortcut& shortcut = shortcuts_.make();
  shortcut.key = key;
  shortcut.change = {now.structure - start.fingerprint.structure,
                     now.values - start.fingerprint.values, now.calls - start.fingerprint.calls};
  shortcut.placeholders = names_.next_placeholder() - start.next_placeholder;
  shortcut.calls = {since(recorded.entries, start.entries), since(recorded.sites, start.sites),
                    since(recorded.values, start.sites)};
  shortcut.may_fail = any_may_fail(shortcut.calls.entries);
  for (const Journal::Site& site : shortcut.calls.sites) {
    if (site.request != Request::skip && site.buffer < start.next_placeholder)
      shortcut.written.push_back(site.buffer);
  }
  return &shortcut;
}

bool Follower::take_backward(TapeContents& tape, std::span<const Tensor> outputs,
                             std::span<const Tensor> gradients) {
  if (recorder_.is_within_layer || tape.is_consumed()) return false;
  TapeLog& log = log_of(tape);
  std::uint64_t key = mix(mix(key_of_place(), log.hash()), 2 * outputs.size() + tape.allows_rows);
  for (const Tensor& output : outputs) add_to_key(key, output, &tape);
  for (const Tensor& gradient : gradients) add_to_key(key, gradient, nullptr);
  const bool may_skip = may_take_shortcuts() && log.is_predictable(names_);

  if (const Shortcut* shortcut = may_skip ? shortcuts_.find(key) : nullptr) {
    take(*shortcut);
    log.drop_deferred();
    tape.skip_backward();
    for (const auto& [sketch, number, given, rows, is_owned, terms] : shortcut->outcomes) {
      Tensor parameter;
      sketch.draw(parameter, names_);
      fields(parameter).is_parameter = true;
      Slot& slot = parameter.defined() ? tape.slot_for(parameter) : *tape.numbered()[number];
      slot.terms = terms;
      if (given.geometry == nullptr) continue;
      Gradient& gradient = tape.add_gradient(slot);
      given.draw(gradient.tensor, names_);
      rows.draw(gradient.rows, names_);
      gradient.is_owned = is_owned;
    }
    return true;
  }

  log.catch_up(names_);
  const Mark start = mark();
  {
    const WithinLayer within(*this, start);
    tape.backward(outputs, gradients);
  }
  Shortcut* shortcut =
      may_skip && shortcuts_.is_worth_keeping(key) ? begin_shortcut(key, start) : nullptr;
  if (shortcut == nullptr) return true;
  const auto add_outcome = [&](const Tensor& parameter, std::size_t number, const Slot& slot) {
    const Gradient* gradient = slot.grad;
    shortcut->outcomes.push_back({sketch_of(parameter), number,
                                  gradient != nullptr ? sketch_of(gradient->tensor) : Sketch(),
                                  gradient != nullptr ? sketch_of(gradient->rows) : Sketch(),
                                  gradient != nullptr && gradient->is_owned, slot.terms});
  };
  const std::vector<Tensor> parameters = tape.parameters();
  for (auto parameter = parameters.rbegin(); parameter != parameters.rend(); ++parameter)
    add_outcome(*parameter, 0, *tape.find(*parameter));
  for (std::size_t number = 0; number < tape.numbered().size(); ++number) {
    if (tape.numbered()[number]->is_watched) add_outcome({}, number, *tape.numbered()[number]);
  }
  shortcuts_.keep(*shortcut);
  return true;
}

}  // namespace spool::detail

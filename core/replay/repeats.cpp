#include "spool/core/replay/repeats.h"

#include <algorithm>

#include "spool/core/replay/at_exit.h"

namespace spool::detail {
namespace {

/// Arguments that never come again, such as a step's number, would fill the table.
constexpr std::size_t most_repeats = 1024;

/// About one call in `call`, and later one in 1,024. A hash picks them, so that a change with any
/// period is met in the end.
bool is_check_due(std::uint64_t call) {
  return mix(mix(0, call), 0) % std::clamp<std::uint64_t>(call / 4, 2, 1024) == 0;
}

/// The first argument that has this storage, or -1.
int first_with(const Storage* storage, const Leaves& arguments) {
  const auto found = std::ranges::find(arguments.tensors, storage, [](const Tensor* tensor) {
    return fields(*tensor).storage.get();
  });
  return found == arguments.tensors.end() ? -1
                                          : static_cast<int>(found - arguments.tensors.begin());
}

// `Leaves` has const tensors because it serves arguments too, but these belong to a result.
TensorFields& fields_in_result(const Tensor* tensor) {
  return fields(*const_cast<Tensor*>(tensor));
}

}  // namespace

std::uint64_t Repeats::key_of(const Leaves& arguments, Backend& backend) {
  std::uint64_t key = mix(mix(hash_of(backend), arguments.rest),
                          2 * static_cast<int>(current_mode()) + (thread_state.mode != nullptr));
  for (const Tensor* argument : arguments.tensors) {
    const TensorFields& self = fields(*argument);
    // Arguments that share a storage must go on lying as far apart.
    const int first = first_with(self.storage.get(), arguments);
    key = mix(key, hash_of(self.dtype, self.shape, self.strides));
    key = mix(mix(key, 8 * first + 4 * argument->has_data() + 2 * self.defined + self.is_parameter),
              self.offset - fields(*arguments.tensors[first]).offset);
  }
  return key;
}

bool Repeats::is_undisturbed(const Repeat& repeat, const Leaves& arguments, Runtime& runtime) {
  const auto is_in_place = [&](const Source& source) {
    if (source.follows_argument) return true;
    // An argument must be this tensor exactly if it was before, or the plan's order may be wrong.
    return source.storage->losses == source.losses &&
           first_with(source.storage.get(), arguments) == source.argument &&
           (source.argument < 0 || fields(*arguments.tensors[source.argument]).offset ==
                                       repeat.argument_offsets[source.argument]);
  };
  const auto is_as_before = [](const std::pair<StorageRef, bool>& parameter) {
    const ParameterState& state = *parameter.first->parameter;
    return state.is_frozen == parameter.second && !state.grad.defined();
  };
  return repeat.settings == settings_version() &&
         repeat.sources[0].storage.get() == fields(runtime.random().state()).storage.get() &&
         std::ranges::all_of(repeat.sources, is_in_place) &&
         std::ranges::all_of(repeat.frozen, is_as_before);
}

std::shared_ptr<PreparedPlan> Repeats::try_repeat(std::uint64_t key, const Leaves& arguments,
                                                  Invocation& invocation, Runtime& runtime,
                                                  PlanCache& plans) {
  const auto found = repeats_.find(key);
  if (found == repeats_.end()) return nullptr;
  Repeat& repeat = found->second;
  repeat.is_check = false;
  std::shared_ptr<PreparedPlan> prepared = repeat.prepared.lock();
  if (!prepared || !repeat.is_confirmed || !is_undisturbed(repeat, arguments, runtime))
    return nullptr;
  repeat.is_check = is_check_due(++repeat.calls);
  if (repeat.is_check || !(prepared->has_values(repeat.values_hash) ||
                           prepared->adopt(repeat.values, repeat.values_hash)))
    return nullptr;

  const IgnoreLosses ignore;
  const auto point_at_outside = [&](BufferNames::Place place, TensorFields& tensor) {
    const Source& source = repeat.sources[-1 - place.buffer];
    tensor.storage = source.storage;
    tensor.offset = source.base + place.offset;
    if (!source.follows_argument) return;
    const TensorFields& argument = fields(*arguments.tensors[source.argument]);
    tensor.storage = argument.storage;
    tensor.offset += argument.offset;
  };
  const std::span<const BufferName> names = prepared->names();
  std::vector<Tensor>& buffers = repeat.buffers;
  if (buffers.empty()) {
    buffers.reserve(names.size() + 2);
    buffers.emplace_back();
    for (const BufferName name : names) {
      if (name < 0) point_at_outside({name, 0}, fields(buffers.emplace_back()));
    }
  }
  const std::size_t lasting = buffers.size();
  const auto for_each_argument = [&](const auto& visit) {
    for (std::size_t n = 1; n < lasting; ++n) {
      if (repeat.sources[-1 - names[n - 1]].follows_argument)
        visit(names[n - 1], fields(buffers[n]));
    }
  };
  const AtExit let_go([&] {
    buffers.resize(lasting);
    fields(buffers[0]).storage = {};
    for_each_argument([](BufferName /*name*/, TensorFields& tensor) { tensor.storage = {}; });
  });
  buffers[0] = plans.block_for(*prepared, runtime.backend());
  for_each_argument(
      [&](BufferName name, TensorFields& tensor) { point_at_outside({name, 0}, tensor); });
  repeat.has_skipped = true;
  prepared->run(runtime.backend(), buffers);

  invocation.set_result(repeat.result.get());
  auto place = repeat.places.begin();
  for (const Tensor* tensor : invocation.result().tensors) {
    TensorFields& result = fields_in_result(tensor);
    if (place->buffer < 0) point_at_outside(*place, result);
    if (place->buffer > 0) {
      const auto buffer = std::ranges::find(names, place->buffer) - names.begin() + 1;
      result.storage = fields(buffers[buffer]).storage;
    }
    ++place;
  }
  return prepared;
}

void Repeats::note_run(std::uint64_t key, const Leaves& arguments, Invocation& invocation,
                       Transcript& transcript, const Ending& ending,
                       const std::shared_ptr<PreparedPlan>& prepared) {
  const Leaves result = invocation.result();
  Repeat now;
  now.prepared = prepared;
  now.structure = mix(ending.structure, result.rest);
  now.values_hash = transcript.fingerprint.values;
  for (const Tensor* tensor : result.tensors) {
    const auto [buffer, offset] = now.places.emplace_back(transcript.names.place_of(*tensor));
    now.structure = mix(mix(mix(now.structure, buffer), offset),
                        hash_of(tensor->dtype(), tensor->shape(), tensor->strides()));
  }

  // Only the result can be handed over without the body, so nothing else may outlive it.
  bool is_repeatable =
      arguments.are_all && result.are_all && transcript.parameters.moments().empty();
  for (const BufferName buffer : ending.results) {
    const auto handles = std::ranges::count(now.places, buffer, &BufferNames::Place::buffer);
    is_repeatable = is_repeatable && transcript.names.is_owned_only_by(buffer, handles);
  }
  for (std::size_t n = 0; n < transcript.parameters.size(); ++n) {
    const auto& [parameter, was_frozen, state] = transcript.parameters[n];
    is_repeatable = is_repeatable && state.is_frozen == was_frozen && !state.grad.defined() &&
                    !parameter->parameter->grad.defined();
    now.frozen.emplace_back(parameter, was_frozen);
  }

  if (repeats_.size() == most_repeats && !repeats_.contains(key)) repeats_.clear();
  Repeat& before = repeats_[key];
  const bool is_same = before.structure == now.structure && before.values_hash == now.values_hash &&
                       before.sources.size() == transcript.names.outside().size();
  bool has_stayed = is_same;
  for (const Tensor* argument : arguments.tensors)
    now.argument_offsets.push_back(fields(*argument).offset);
  for (const BufferNames::Outside& outside : transcript.names.outside()) {
    Source source{outside.storage, outside.base, 0, first_with(outside.storage.get(), arguments)};
    const Source* old = is_same ? &before.sources[now.sources.size()] : nullptr;
    const bool has_moved =
        old != nullptr && (old->storage.get() != source.storage.get() || old->base != source.base);
    // The body may also have captured an argument's tensor. Only a move shows that it has not.
    if (has_moved && source.argument >= 0 && source.argument == old->argument &&
        !fields(*arguments.tensors[source.argument]).is_parameter) {
      source = {{}, source.base - now.argument_offsets[source.argument], 0, source.argument, true};
      const std::int64_t old_base =
          old->base - (old->follows_argument ? 0 : before.argument_offsets[old->argument]);
      has_stayed = has_stayed && source.base == old_base;
    } else if (has_moved) {
      has_stayed = false;
    }
    now.sources.push_back(std::move(source));
  }

  if (before.is_check && before.has_skipped && !has_stayed) {
    repeats_.erase(key);
    fail(
        "replay: the body differs from its last run, and the calls since then have skipped it. In "
        "the mode skip_body it may depend only on its arguments and on tensors that are updated in "
        "place");
  }
  now.calls = before.calls;
  now.settings = settings_version();
  now.result = is_repeatable && has_stayed ? invocation.copy_result() : nullptr;
  now.is_confirmed = now.result != nullptr;
  if (now.is_confirmed) {
    for (const Tensor* tensor : invocation.leaves_of_copy(now.result.get()).tensors)
      fields_in_result(tensor).storage = {};
    now.values = values_of(transcript);
  }
  before = std::move(now);
}

void Repeats::start_counting_losses(std::uint64_t key) {
  for (Source& source : repeats_[key].sources) {
    if (!source.storage) continue;
    source.storage->counts_losses = true;
    source.losses = source.storage->losses;
  }
}

}  // namespace spool::detail

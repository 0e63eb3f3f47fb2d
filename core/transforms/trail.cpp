// Writing a trail. trail_playback.cpp goes back over it.

#include "spool/core/transforms/trail.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/plan/catalog.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

template <class... Kinds>
bool is_one_of(const Operation& operation) {
  return (std::holds_alternative<Kinds>(operation) || ...);
}

/// Whether going back through the operation may read input `n`. `followed` is a set of inputs.
bool may_need_value(const OperationStep& step, std::size_t n, unsigned followed) {
  using namespace operation;
  if (step.adjoints) return !step.adjoints->only_adds();
  if (is_one_of<Fft, InverseFft, Unfold, Fold, MaxPool>(step.operation)) return false;
  if (is_one_of<Gather, ScatterAdd, Scatter>(step.operation))
    return n > 0 || (followed & 0b100) != 0;
  return is_one_of<Attend, FusedAttend>(step.operation) || (followed & ~(1U << n)) != 0;
}

/// The set of the outputs that depend on a followed input.
unsigned dependent_outputs(const Operation& operation, Inputs inputs, Outputs outputs,
                           unsigned followed) {
  const auto* map = std::get_if<operation::Map>(&operation);
  unsigned dependent = 0;
  for (int output = 0; output < std::ssize(outputs); ++output) {
    for (int n = 0; n < std::ssize(inputs) && !outputs[output].is_skipped(); ++n) {
      if ((followed >> n & 1U) != 0 && (map == nullptr || map->formula->uses(output, n)))
        dependent |= 1U << output;
    }
  }
  return dependent;
}

}  // namespace

void refuse_nonlinear_backward() {
  fail("forward mode needs each backward pass to be linear in the gradient that it is given");
}

int TrailLevel::buffer_of(const Tensor& x) const {
  const Storage* storage = fields(x).storage.get();
  if (storage == nullptr || storage->tracking == Tracking::none) return -1;
  const auto found = buffers_.find(storage);
  const bool is_same =
      found != buffers_.end() && identities_[found->second].serial == storage->serial;
  return is_same ? found->second : -1;
}

Place TrailLevel::place_of(const Tensor& x) const {
  return {buffer_of(x), fields(x).offset / size_of(x.dtype()), x.shape(), x.strides()};
}

Place TrailLevel::follow(const Tensor& x) {
  Storage& storage = *fields(x).storage.get();
  if (fields(x).offset + Geometry(x.dtype(), x.shape(), x.strides(), 0).reach.end > storage.bytes)
    fail("a differentiated value cannot be written into an argument of vmap");
  if (storage.tracking == Tracking::none) storage.tracking = Tracking::differentiated;
  buffers_[&storage] = static_cast<int>(trail_.buffers.size());
  identities_.push_back({&storage, storage.serial});
  trail_.buffers.push_back({storage.bytes / size_of(x.dtype()), x.dtype(), x.device()});
  return place_of(x);
}

void TrailLevel::transform(Backend& below, const Operation& operation, Inputs inputs,
                           Outputs outputs) {
  unsigned followed = 0;
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    if (inputs[n].tensor() != nullptr && follows(*inputs[n].tensor())) followed |= 1U << n;
  }
  if (followed != 0 && !listens()) followed = 0;
  if (followed != 0 && runs_default_form(below, operation, inputs, outputs)) return;
  if (followed != 0 && is_one_of<operation::CopyToHost>(operation) && running_layer() != nullptr) {
    fail(
        "it reads the tensor {} on the host, but grad, jvp and their relatives can follow only "
        "what a layer asks of the backend",
        inputs[0].tensor()->shape());
  }

  const unsigned dependent = dependent_outputs(operation, inputs, outputs, followed);
  const bool erases_by_index =
      is_one_of<operation::Scatter>(operation) && follows(outputs[0].tensor());
  OperationStep& step =
      begin_step(operation, dependent != 0 || erases_by_index ? inputs : Inputs(), followed);
  const int first_new_buffer = static_cast<int>(trail_.buffers.size());
  bool is_needed = false;
  std::array<Destination, max_operands> computed;
  for (std::size_t n = 0; n < outputs.size(); ++n) {
    if (outputs[n].is_skipped()) continue;
    const bool depends = (dependent >> n & 1U) != 0;
    const bool is_real = is_floating(outputs[n].tensor().dtype());
    if (depends && !is_real && trail_.is_linear) refuse_nonlinear_backward();
    if (!depends || !trail_.is_linear) computed.at(n) = outputs[n];
    save_held_values(below, outputs[n].tensor());
    const OperationStep::Output output =
        note_write(outputs[n], depends && is_real, first_new_buffer);
    if (!output.depends && !output.erases && !erases_by_index) continue;
    step.outputs.resize(outputs.size());
    step.outputs[n] = output;
    is_needed = true;
  }
  if (is_needed && is_one_of<operation::MaxPool>(operation)) {
    step.inputs.emplace_back();
    hold(outputs[1].tensor(), step, 1);
  }
  if (!is_needed) trail_.steps.pop_back();

  const Outputs left(computed.data(), outputs.size());
  if (dependent == 0 || !std::ranges::all_of(left, &Destination::is_skipped))
    issue(below, operation, inputs, left);
}

// These have no adjoint among the operations, but the operations of their default forms do.
bool TrailLevel::runs_default_form(Backend& below, const Operation& operation, Inputs inputs,
                                   Outputs outputs) {
  const auto in = [&](std::size_t n) -> const Tensor& { return *inputs[n].tensor(); };
  if (const auto* pool = std::get_if<operation::MaxPoolGrad>(&operation)) {
    route(below).Backend::max_pool_grad(in(0), in(1), pool->window, outputs[0]);
  } else if (const auto* attend = std::get_if<operation::AttendGrad>(&operation)) {
    route(below).Backend::attend_grad(
        {in(0), in(1), in(2), in(3), inputs[4].number().real(), attend->causal}, in(5), outputs[0],
        outputs[1], outputs[2]);
  } else if (const auto* fused = std::get_if<operation::FusedAttendGrad>(&operation)) {
    route(below).Backend::fused_attend_grad(
        {{in(0), in(1), in(2), in(3), inputs[4].number().real(), fused->causal},
         in(5),
         in(6),
         in(7)},
        in(8), outputs[0], outputs[1], outputs[2], outputs[3]);
  } else {
    return false;
  }
  return true;
}

OperationStep& TrailLevel::begin_step(const Operation& operation, Inputs inputs,
                                      unsigned followed) {
  auto& step = std::get<OperationStep>(trail_.steps.emplace_back(OperationStep{operation}));
  if (auto* map = std::get_if<operation::Map>(&step.operation); map != nullptr && !inputs.empty()) {
    // The adjoint of a sum over a formula's outputs is that formula's, with broadcast gradients.
    const Formula* terms = map->formula->terms();
    step.adjoints = FormulaAdjoints::of(terms != nullptr ? *terms : *map->formula);
    step.shape = *map->shape;
    *map = {.along = terms != nullptr ? 0 : map->along};
  }
  step.inputs.resize(inputs.size());
  for (std::size_t n = 0; n < inputs.size(); ++n) {
    OperationStep::Input& input = step.inputs[n];
    const Tensor* tensor = inputs[n].tensor();
    if (tensor == nullptr) {
      input.number = inputs[n].number();
      continue;
    }
    const bool is_followed = (followed >> n & 1U) != 0;
    if (is_followed) input.place = place_of(*tensor);
    input.value = without_data(*tensor);
    if (tensor->has_data() && may_need_value(step, n, followed) &&
        !(is_followed && trail_.is_linear))
      hold(*tensor, step, n);
  }
  return step;
}

void TrailLevel::hold(const Tensor& value, OperationStep& step, std::size_t input) {
  step.inputs[input].value = view::of(value);
  step.inputs[input].version = fields(value).storage->version;
  holders_[fields(value).storage.get()].emplace_back(trail_.steps.size() - 1, input);
}

void TrailLevel::save_held_values(Backend& below, const Tensor& written) {
  const auto found = holders_.find(fields(written).storage.get());
  if (found == holders_.end()) return;
  for (const auto& [place, n] : found->second) {
    // The step may have been dropped since, and another may stand in its place.
    auto* step =
        place < trail_.steps.size() ? std::get_if<OperationStep>(&trail_.steps[place]) : nullptr;
    if (step == nullptr || n >= step->inputs.size() ||
        !shares_storage(step->inputs[n].value, written))
      continue;
    OperationStep::Input& input = step->inputs[n];
    const Tensor old = view::strided(input.value, without_repeats(place_of(input.value)).shape,
                                     input.value.strides());
    const Tensor saved = below.empty_like(old);
    copy(below, old, saved);
    input.value = view::broadcast(saved, input.value.shape());
    input.version = fields(saved).storage->version;
  }
  holders_.erase(found);
}

OperationStep::Output TrailLevel::note_write(const Destination& output, bool depends,
                                             int first_new_buffer) {
  const Tensor& target = output.tensor();
  const bool overwrites = output.request() == Request::write;
  Place place = place_of(target);
  if (place.is_followed() && overwrites && is_whole(target)) {
    buffers_.erase(fields(target).storage.get());
    place = {};
  }
  if (!place.is_followed()) return {depends ? follow(target) : Place(), depends, depends};
  return {place, depends, false, overwrites && place.buffer < first_new_buffer};
}

void TrailLevel::take_rule(const Mark& start, Rule& rule) {
  RuleStep step{{}, {}, rule.pull_back};
  std::vector<bool> wanted;
  wanted.reserve(rule.inputs.size());
  for (const Tensor& input : rule.inputs)
    wanted.push_back(step.inputs.emplace_back(place_of(input)).is_followed());
  std::vector<int> kept;
  for (const Tensor& value : rule.stashed) {
    if (follows(value)) kept.push_back(buffer_of(value));
  }
  // The rule would read what was never computed, so the layer's operations must serve.
  if (trail_.is_linear && (!rule.pull_back || !kept.empty() || rule.is_nonlinear_in(wanted)))
    return;
  for (const Tensor& output : rule.outputs) std::erase(kept, buffer_of(output));
  for (const Tensor& constant : rule.constants) std::erase(kept, buffer_of(constant));

  // Of all that the forward pass has computed, only what it has stashed goes on depending on its
  // operations. A constant output, or a running statistic, depends on nothing.
  bool has_stash = false;
  for (int buffer = static_cast<int>(start.buffers); buffer < std::ssize(identities_); ++buffer) {
    const auto found = buffers_.find(identities_[buffer].storage);
    if (found == buffers_.end() || found->second != buffer) continue;
    if (std::ranges::count(kept, buffer) > 0) {
      has_stash = true;
    } else {
      buffers_.erase(found);
    }
  }
  if (!has_stash) trail_.steps.resize(start.steps);

  if (std::ranges::none_of(step.inputs, &Place::is_followed)) return;
  for (const Tensor& output : rule.outputs)
    step.outputs.push_back(!output.defined() || follows(output) ? place_of(output)
                                                                : follow(output));
  trail_.steps.emplace_back(std::move(step));
}

}  // namespace spool::detail

// Naming buffers and writing calls down. recorded_calls.cpp has the backend's methods.

#include "spool/core/replay/recorder.h"

#include <bit>

#include "spool/core/backend/allocator.h"
#include "spool/core/runtime/thread_state.h"

namespace spool::detail {

Recorder::Recorder(Backend& target, Plan& plan)
    : Backend(target.device(), target.threads()), target_(target), plan_(plan) {
  allocator_of(*this).gives_placeholders = true;
}

MemoryBlock Recorder::allocate(std::int64_t /*bytes*/) { return {nullptr, nullptr}; }

int Recorder::add_buffer(Buffer::Role role, const Tensor& tensor, std::uint64_t identity) {
  plan_.buffers.push_back({role});
  identities_.push_back(identity);
  captured.push_back(role == Buffer::Role::captured ? fields(tensor).storage : StorageRef());
  return static_cast<int>(captured.size()) - 1;
}

int Recorder::buffer_of(const Tensor& tensor) {
  const Storage& storage = *fields(tensor).storage.get();
  if (storage.name == 0) {
    // Two loans of the same memory are one buffer.
    const auto [entry, is_new] = addressed_.try_emplace(storage.block.get());
    if (is_new) {
      entry->second = add_buffer(Buffer::Role::captured, tensor,
                                 reinterpret_cast<std::uintptr_t>(entry->first));
    }
    return entry->second;
  }
  if (storage.allocator != &allocator_of(*this))
    fail("the tensor {} was made while replay recorded earlier, and has no values", tensor.shape());
  if (std::ssize(named_) <= storage.name) named_.resize(storage.name + 1, -1);
  int& buffer = named_[storage.name];
  if (buffer < 0) buffer = add_buffer(Buffer::Role::temporary, tensor, 0);
  return buffer;
}

Access Recorder::access_to(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  Access access{plan_.geometry(tensor.dtype(), tensor.shape(), tensor.strides())};
  if (!tensor.has_data()) return access;
  access.offset = fields(tensor).offset;
  access.buffer = buffer_of(tensor);
  if (tensor.count() == 0) return access;
  Bytes& reach = plan_.buffers[access.buffer].reach;
  reach = {std::min(reach.begin, access.bytes().begin), std::max(reach.end, access.bytes().end)};
  return access;
}

Access Recorder::access_to(Destination destination) {
  if (destination.is_skipped()) return {};
  Access access = access_to(destination.tensor());
  access.request = destination.request();
  plan_.buffers.at(access.buffer).is_written = true;
  return access;
}

Tensor Recorder::stand_in_for(const Tensor& tensor) {
  Tensor placeholder = empty({0}, tensor.dtype());
  describe(placeholder, tensor.shape(), tensor.strides(), tensor.dtype());
  const int buffer = access_to(placeholder).buffer;
  plan_.buffers[buffer].role = Buffer::Role::given;
  return placeholder;
}

Access Recorder::add_result(const Tensor& tensor) {
  const Access access = access_to(tensor);
  if (access.has_data() && plan_.buffers[access.buffer].role == Buffer::Role::temporary)
    plan_.buffers[access.buffer].role = Buffer::Role::result;
  return access;
}

std::uint64_t Recorder::hash_of(const Access& access) const {
  std::uint64_t hash = mix(access.buffer, static_cast<std::uint64_t>(access.request));
  hash = mix(mix(hash, access.offset), access.geometry != nullptr ? access.geometry->hash : 0);
  if (access.has_data()) return mix(hash, identities_[access.buffer]);
  if (access.number == nullptr) return hash;
  return mix(mix(hash, std::bit_cast<std::uint64_t>(access.number->real())),
             access.number->is_integer() ? access.number->integer() : 1);
}

Call& Recorder::add(Call call, std::uint64_t hash) {
  if (thread_state.layer != nullptr) call.layer = plan_.text(thread_state.layer->value);
  call.is_update = thread_state.update != nullptr;
  for (const Access& access : call.inputs) hash = mix(hash, hash_of(access));
  for (const Access& access : call.outputs) hash = mix(hash, hash_of(access));
  fingerprints.push_back(hash);
  return plan_.calls.emplace_back(std::move(call));
}

Call& Recorder::record(std::string_view name, List<Tensor> inputs, List<Destination> outputs,
                       List<std::int64_t> settings, Action action) {
  Call call{.name = plan_.text(name)};
  if (action) call.action = plan_.action(std::move(action));
  for (const Tensor& input : inputs) call.inputs.push_back(access_to(input));
  for (const Destination& output : outputs) call.outputs.push_back(access_to(output));
  std::uint64_t hash = std::hash<std::string_view>()(name);
  for (const std::int64_t setting : settings) hash = mix(hash, setting);
  return add(std::move(call), hash);
}

void Recorder::formula(const FormulaCall& call) {
  KnownFormula& known = formulas_[call.formula.serial()];
  if (known.copy == nullptr) {
    const Formula* terms = call.formula.terms();
    known = {terms != nullptr ? &plan_.formula(terms->program())->summed()
                              : plan_.formula(call.formula.program()),
             std::hash<std::string>()(identity_of(call.formula.program()))};
  }
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  inputs.reserve(call.inputs.size());
  outputs.reserve(call.outputs.size());
  for (const Operand& input : call.inputs) {
    inputs.push_back(input.tensor() != nullptr ? access_to(*input.tensor())
                                               : plan_.number(input.number()));
    if (inputs.back().geometry != nullptr && !inputs.back().has_data())
      inputs.back().geometry = plan_.geometry(inputs.back().dtype(), {}, {});
  }
  for (const Destination& output : call.outputs) outputs.push_back(access_to(output));
  std::uint64_t hash = mix(known.hash, call.along);
  for (const std::int64_t size : call.shape) hash = mix(hash, size);
  add(plan_.formula_call(*known.copy, call.shape, call.along, std::move(inputs),
                         std::move(outputs)),
      hash);
}

// The values become a tensor of the plan's own, which each run copies from.
void Recorder::copy_from_host(const void* source, const Tensor& target) {
  if (target.count() == 0) return;
  const Tensor values = target_.empty(target.shape(), target.dtype());
  target_.copy_from_host(source, values);
  const Access constant = access_to(values);
  identities_[constant.buffer] = std::hash<std::string_view>()(
      {static_cast<const char*>(source), static_cast<std::size_t>(constant.bytes().size())});
  add(plan_.copy_call(constant, access_to(Destination(target))), 0);
}

void Recorder::copy_to_host(const Tensor& source, void* /*target*/) {
  fail(
      "the body reads the tensor {} on the host, which a plan cannot repeat; return the tensor, "
      "and read it outside",
      source.shape());
}

MemoryStatistics Recorder::memory() { return allocator_of(*this).statistics(); }

void Recorder::refuse_brief_loans() const {
  for (const StorageRef& storage : captured) {
    if (storage && storage->allocator == nullptr && storage.is_sole()) {
      fail(
          "the body borrows memory that may be gone when the plan runs; borrow it outside, or pass "
          "it as an argument");
    }
  }
}

Backend& recorder_for(Backend& backend) {
  Recorder& recorder = *thread_state.recorder->value;
  if (&backend != &recorder.target() && &backend != &recorder) {
    fail("a plan runs on one runtime, here that of {}, and the body uses another, on {}",
         recorder.device(), backend.device());
  }
  return recorder;
}

void call_in_order(Backend& backend, std::string_view name, List<Tensor> inputs,
                   List<Destination> outputs, Action action) {
  if (thread_state.recorder == nullptr) return action(backend, inputs, outputs);
  static_cast<Recorder&>(recorder_for(backend))
      .record(name, inputs, outputs, {}, std::move(action))
      .is_ordered = true;
}

}  // namespace spool::detail

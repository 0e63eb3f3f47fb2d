// Running a plan on any backend, call by call.

#include <memory_resource>
#include <optional>

#include "spool/core/replay/plan.h"
#include "spool/core/runtime/thread_state.h"

namespace spool::detail {
namespace {

void dispatch(Backend& backend, const Call& call, std::span<const Tensor> inputs,
              std::span<const Destination> outputs) {
  if (call.kind == Call::Kind::matmul) return backend.matmul(inputs[0], inputs[1], outputs[0]);
  if (call.kind == Call::Kind::other) return (*call.action)(backend, inputs, outputs);
  std::array<Operand, max_operands> operands;
  for (std::size_t n = 0; n < inputs.size(); ++n)
    operands[n] =
        call.inputs[n].number != nullptr ? Operand(*call.inputs[n].number) : Operand(inputs[n]);
  backend.formula({*call.formula,
                   {operands.data(), inputs.size()},
                   outputs,
                   *call.shape,
                   call.along,
                   call.first_row});
}

class CallByCall final : public Routine {
 public:
  CallByCall(Backend& backend, const Plan& plan) : backend_(backend), plan_(plan) {}

  void run(std::span<const Tensor> buffers) override {
    for (const Call& call : plan_.calls) issue(backend_, call, buffers);
  }

 private:
  Backend& backend_;
  const Plan& plan_;
};

}  // namespace

Tensor tensor_of(const Access& access, std::span<const Tensor> buffers) {
  Tensor tensor;
  if (access.geometry != nullptr)
    describe(tensor, access.shape(), access.strides(), access.dtype());
  if (!access.has_data()) return tensor;
  fields(tensor).storage = fields(buffers[access.buffer]).storage;
  fields(tensor).offset = fields(buffers[access.buffer]).offset + access.offset;
  return tensor;
}

void issue(Backend& backend, const Call& call, std::span<const Tensor> buffers) {
  std::array<std::byte, max_operands * (sizeof(Tensor) + sizeof(Destination))> room;
  std::pmr::monotonic_buffer_resource stack(room.data(), room.size());
  std::pmr::vector<Tensor> tensors(&stack);
  std::pmr::vector<Destination> outputs(&stack);
  tensors.reserve(call.inputs.size() + call.outputs.size());
  outputs.reserve(call.outputs.size());
  for (const Access& input : call.inputs) tensors.push_back(tensor_of(input, buffers));
  for (const Access& output : call.outputs)
    outputs.emplace_back(tensors.emplace_back(tensor_of(output, buffers)), output.request);

  std::optional<Scope<std::string_view>> layer;
  std::optional<Scope<bool>> updating;
  if (!call.layer.empty()) layer.emplace(thread_state.layer, call.layer);
  if (call.is_update) updating.emplace(thread_state.update, true);
  try {
    dispatch(backend, call, std::span(tensors).first(call.inputs.size()), outputs);
  } catch (const Error& error) {
    if (call.layer.empty()) throw;
    fail("{}: {}", call.layer, error.what());
  }
}

}  // namespace spool::detail

std::unique_ptr<spool::detail::Routine> spool::Backend::prepare(const detail::Plan& plan) {
  return std::make_unique<detail::CallByCall>(*this, plan);
}

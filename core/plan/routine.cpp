// Running a plan on any backend, call by call.

#include <memory_resource>
#include <optional>

#include "spool/core/backend/running_layer.h"
#include "spool/core/plan/plan.h"

namespace spool::detail {
namespace {

class CallByCall final : public Routine {
 public:
  explicit CallByCall(const Plan& plan) : plan_(plan) {}

  void run(Backend& backend, std::span<const Tensor> buffers) override {
    for (const Call& call : plan_.calls) issue(backend, call, buffers);
  }

 private:
  const Plan& plan_;
};

}  // namespace

Tensor tensor_of(const Access& access, std::span<const Tensor> buffers) {
  Tensor tensor;
  if (access.geometry != nullptr)
    describe(tensor, access.shape(), access.strides(), access.dtype());
  if (!access.has_data()) return tensor;
  fields(tensor).storage = fields(buffers[access.buffer]).storage;
  fields(tensor).offset = fields(buffers[access.buffer]).offset + access.offset_now();
  return tensor;
}

void issue(Backend& backend, const Call& call, std::span<const Tensor> buffers) {
  std::array<std::byte, max_operands * (sizeof(Tensor) + sizeof(Operand))> memory;
  std::pmr::monotonic_buffer_resource stack(memory.data(), memory.size());
  std::pmr::vector<Tensor> tensors(&stack);
  std::pmr::vector<Operand> inputs(&stack);
  std::pmr::vector<Destination> outputs(&stack);
  tensors.reserve(call.inputs.size() + call.outputs.size());
  inputs.reserve(call.inputs.size());
  outputs.reserve(call.outputs.size());
  for (const Access& input : call.inputs) {
    inputs.push_back(input.number != nullptr ? Operand(*input.number)
                                             : tensors.emplace_back(tensor_of(input, buffers)));
  }
  for (const Access& output : call.outputs)
    outputs.emplace_back(tensors.emplace_back(tensor_of(output, buffers)), output.request);

  std::optional<Scope<std::string_view>> layer;
  if (!call.layer.empty()) layer.emplace(running_layer, call.layer);
  try {
    issue(backend, call.operation, inputs, outputs);
  } catch (const Error& error) {
    throw PlanFault(fmt::format("{}{}{}", call.layer, call.layer.empty() ? "" : ": ", error.what()),
                    call.moment);
  }
}

}  // namespace spool::detail

std::unique_ptr<spool::detail::Routine> spool::Backend::prepare(const detail::Plan& plan) {
  return std::make_unique<detail::CallByCall>(plan);
}

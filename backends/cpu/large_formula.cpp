#include "spool/backends/cpu/large_formula.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <optional>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/kernel_memory.h"
#include "spool/backends/cpu/parallel.h"
#include "spool/backends/cpu/replay/machine_code.h"
#include "spool/core/plan/passes.h"

namespace spool::detail::cpu {
namespace {

constexpr std::int64_t floats_in_line = 16;

/// Makes `call` the plan's only one. All of memory is one buffer there, so an offset is an address.
const Call& plan_alone(Plan& plan, const FormulaCall& call) {
  const auto access_of = [&](const Tensor& x, Request request) {
    if (!x.has_data()) return Access{plan.geometry(x.dtype(), {}, {})};
    return Access{plan.geometry(x.dtype(), x.shape(), x.strides()),
                  reinterpret_cast<std::intptr_t>(x.address()), 0, request};
  };
  std::vector<Access> inputs;
  std::vector<Access> outputs;
  for (const Operand& input : call.inputs) {
    inputs.push_back(input.tensor() != nullptr ? access_of(*input.tensor(), Request::skip)
                                               : plan.number(input.number()));
  }
  for (const Destination& output : call.outputs)
    outputs.push_back(output.is_skipped() ? Access()
                                          : access_of(output.tensor(), output.request()));
  plan.buffers.push_back({.role = Buffer::Role::captured});
  plan.calls.push_back(plan.formula_call(call.formula, call.shape, call.along, std::move(inputs),
                                         std::move(outputs)));
  drop_dead_calls(plan);
  return plan.calls[0];
}

/// Where threads can share a call. Parts that begin at a multiple of `unit` begin at a cache line.
struct Division {
  int axis;
  std::int64_t unit;
};

/// The sizes alone decide whether there is one, so that the bits do not depend on the threads.
std::optional<Division> division_of(const Call& call) {
  constexpr std::int64_t least_units = 32;
  const Shape& shape = *call.map().shape;
  const auto count_of = [](const Access& output) { return output.shape().count(); };
  const Strides& strides = std::ranges::max_element(call.outputs, {}, count_of)->strides();
  std::optional<Division> outermost;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t unit = floats_in_line / std::gcd(floats_in_line, strides[axis]);
    // Threads that shared the innermost of several axes would each walk all of memory.
    const bool is_outer = strides[axis] > 1 || (strides[axis] == 1 && shape.rank() == 1);
    if (is_outer && !has_axis(call.map().along, axis) && shape[axis] >= least_units * unit &&
        (!outermost || strides[axis] > strides[outermost->axis]))
      outermost = {axis, unit};
  }
  return outermost;
}

}  // namespace

bool run_large_formula(const FormulaCall& call, int threads) {
  Plan plan;
  const Call& whole = plan_alone(plan, call);
  const std::optional<Division> division = division_of(whole);
  if (!division) return false;
  const int axis = division->axis;
  const Shape& shape = *whole.map().shape;
  const std::int64_t share =
      round_up(divide_up(shape[axis], std::int64_t{8} * threads), division->unit);
  const auto parts = static_cast<int>(divide_up(shape[axis], share));
  const auto step_of = [&](const Access& x) {
    return share * x.strides()[axis] * size_of(x.dtype());
  };

  // Every part but the last has the first one's code.
  std::array<Call, 2> ends = {whole, whole};
  for (const int end : {0, 1}) {
    const std::int64_t count = end == 0 ? share : shape[axis] - share * (parts - 1);
    ends[end].map().shape = plan.shape(shape.with(axis, count));
    ends[end].for_each_access([&](Access& access) {
      if (access.shape()[axis] > 1) access = plan.slice(access, axis, 0, count);
    });
  }
  const bool is_aligned = std::ranges::all_of(whole.outputs, [&](const Access& output) {
    return output.shape() != shape || (output.offset | step_of(output)) % 64 == 0;
  });
  const MachineCode code(std::array<const Call*, 2>{&ends[0], &ends[1]},
                         is_aligned ? Stores::streamed : Stores::cached);
  if (code.kernels[0] == nullptr || code.kernels[1] == nullptr) return false;

  const DenormalScope denormals(denormals_for_machine_code(whole.map().formula->program()));
  std::atomic<bool> is_met = true;
  for_each_part(threads, parts, [&](int part) {
    std::array<void*, max_operands> addresses{};
    for (std::size_t n = 0; n < whole.inputs.size() + whole.outputs.size(); ++n) {
      const Access& x = whole.operand(n);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): see `plan_alone`
      if (x.has_data()) addresses[n] = reinterpret_cast<void*>(x.offset + part * step_of(x));
    }
    thread_local KernelMemory scratch;
    const MachineCode::Kernel kernel = code.kernels[part + 1 == parts ? 1 : 0];
    if (!kernel(addresses.data(), scratch.hold<std::byte>(code.scratch_bytes), code.constants))
      is_met = false;
  });
  return is_met;
}

}  // namespace spool::detail::cpu

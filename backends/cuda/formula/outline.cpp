#include "spool/backends/cuda/formula/outline.h"

#include <algorithm>

namespace spool::detail::cuda {
namespace {

using ir::Op;

Schedule schedule_for(const ir::Program& source, const Signature& signature) {
  const int operands = source.input_count + static_cast<int>(source.outputs.size());
  std::array<DType, max_cursors> dtypes{};
  std::array<Cadence, max_cursors> cadences{};
  for (int cursor = 0; cursor < operands; ++cursor) {
    dtypes[cursor] = signature.ports[cursor].dtype;
    cadences[cursor] = signature.ports[cursor].cadence;
  }
  if (signature.shaping != Shaping::single_elements) cadences[operands] = Cadence::per_element;
  ir::Program program = with_kinds(source, dtypes);
  for (int cursor = program.input_count; cursor < operands; ++cursor) {
    if (signature.ports[cursor].request == Request::skip)
      program.outputs[cursor - program.input_count] = Schedule::skipped;
  }
  return {std::move(program), cadences};
}

void choose_width(Outline& outline) {
  std::int64_t widest = size_of(DType::f32);
  for (int cursor = 0; cursor < max_operands; ++cursor) {
    const Signature::Port port = outline.signature.ports[cursor];
    if ((outline.tensors >> cursor & 1U) == 0 || port.cadence < outline.packed_cadence) continue;
    if (port.cadence > outline.packed_cadence) widest = 1;
    outline.packed_cadence = port.cadence;
    widest = std::max(widest, size_of(port.dtype));
  }
  outline.width = static_cast<int>(16 / widest);
}

}  // namespace

Outline::Outline(const Formula& formula, const Signature& call_signature)
    : Schedule(schedule_for(formula.program(), call_signature)), signature(call_signature) {
  for (const Output& output : outputs) tensors |= 1U << output.cursor;
  for (const int value : values_where([](int) { return true; })) {
    const ir::Instruction& instruction = program.code[value];
    if (is_reduction(instruction.op)) {
      ++reduction_count;
      reducing_stages = std::max(reducing_stages, facts[value].stage);
    } else if (instruction.op == Op::input) {
      const Signature::Port port = signature.ports[instruction.number];
      if (port.request == Request::skip) {
        fail("input {} of a formula has no data; in backward, `keep` must name what is read",
             instruction.number);
      }
      if (!port.is_number) tensors |= 1U << instruction.number;
    }
  }
  choose_width(*this);
}

std::vector<int> Outline::row_checks() const {
  return values_where([&](int value) {
    return op_of(value) == Op::require && facts[value].cadence == Cadence::per_row;
  });
}

bool Outline::finishes_at(Cadence cadence) const {
  const std::vector<int> last_checks =
      cadence == Cadence::per_row ? row_checks() : checks(cadence, reducing_stages);
  return !outputs_at(cadence).empty() || !last_checks.empty();
}

}  // namespace spool::detail::cuda

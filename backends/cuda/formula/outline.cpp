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

/// Adds what is computed for each element on the way to `value`.
void find_terms(const Outline& outline, int value, std::set<int>& terms) {
  if (value < 0 || outline.facts[value].cadence != Cadence::per_element || terms.contains(value))
    return;
  if (outline.op_of(value) != Op::require) terms.insert(value);
  for (const int source : outline.program.code[value].arguments) find_terms(outline, source, terms);
}

void list_launches(Outline& outline) {
  outline.all_launches = {{0, true, outline.tensors}};
  unsigned row_inputs = 0;
  for (int cursor = 0; cursor < outline.program.input_count; ++cursor) {
    if (outline.signature.ports[cursor].cadence != Cadence::per_element) row_inputs |= 1U << cursor;
  }
  const auto add = [&](int stage, Cadence cadence) {
    unsigned cursors = row_inputs;
    for (const int value : outline.terms(stage)) {
      if (outline.op_of(value) == Op::input) cursors |= 1U << outline.program.code[value].number;
    }
    for (const Schedule::Output& output :
         cadence == Cadence::per_row ? outline.outputs_at(cadence) : outline.stored_in(stage))
      cursors |= 1U << output.cursor;
    outline.all_launches.push_back(
        {stage, cadence == Cadence::per_element, cursors & outline.tensors});
  };
  for (int stage = 0; stage < outline.reducing_stages; ++stage) add(stage, Cadence::per_element);
  if (outline.finishes_at(Cadence::per_element)) add(outline.reducing_stages, Cadence::per_element);
  if (outline.finishes_at(Cadence::per_row)) add(outline.reducing_stages + 1, Cadence::per_row);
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
  // Elements that need no reduction are stored during the last one. Nothing reads an input after
  // that, so they may overwrite one.
  storing_stage = std::min(last_stage, reducing_stages);
  choose_width(*this);
  list_launches(*this);
}

std::vector<Schedule::Output> Outline::stored_in(int stage) const {
  return stage == storing_stage ? outputs_at(Cadence::per_element) : std::vector<Output>();
}

std::set<int> Outline::terms(int stage) const {
  std::set<int> found;
  for (const int value : reductions(stage)) find_terms(*this, argument(value, 0), found);
  for (const int value : checks(Cadence::per_element, stage)) find_terms(*this, value, found);
  for (const Output& output : stored_in(stage)) find_terms(*this, output.value, found);
  return found;
}

std::vector<int> Outline::row_checks() const {
  return values_where([&](int value) {
    return op_of(value) == Op::require && facts[value].cadence == Cadence::per_row;
  });
}

bool Outline::finishes_at(Cadence cadence) const {
  if (cadence == Cadence::per_row) return !outputs_at(cadence).empty() || !row_checks().empty();
  return !stored_in(reducing_stages).empty() || !checks(cadence, reducing_stages).empty();
}

}  // namespace spool::detail::cuda

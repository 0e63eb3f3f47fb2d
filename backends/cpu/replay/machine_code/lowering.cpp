#include "spool/backends/cpu/replay/machine_code/lowering.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "spool/backends/cpu/range.h"

namespace spool::detail::cpu {
namespace {

constexpr std::int64_t line_bytes = 64;

}  // namespace

Lowering::Lowering(const Call& call, const Loops& loops, const Analysis& analysis, Stores stores,
                   Constants& constants)
    : call_(call), loops_(loops), analysis_(analysis), stores_(stores), w_(constants) {
  for (int value = 0; value < analysis.value_count(); ++value) {
    slots_.push_back(slot_count_);
    const Cadence cadence = analysis.facts[value].cadence;
    if (analysis.handovers[value].is_shared && cadence != per_element)
      slot_count_ += cadence == per_row && loops.rows_are_lanes ? most_strands : 1;
  }
}

Vector Lowering::slot_of(int value) const {
  const bool is_by_strand = analysis_.facts[value].cadence == per_row && loops_.rows_are_lanes;
  return {Vector::Home::slot, slots_[value] + (is_by_strand ? strand_.number : 0)};
}

Vector Lowering::accumulator(int stage, std::size_t reduction, int strand) const {
  return {Vector::Home::accumulator,
          static_cast<int>(strand * analysis_.reductions(stage).size() + reduction)};
}

std::int64_t Lowering::kept_bytes() const {
  const std::int64_t vectors =
      loops_.rows_are_lanes ? most_strands : divide_up(loops_.lanes.size, loops_.width);
  return loops_.row_size() / (loops_.rows_are_lanes ? 1 : loops_.lanes.size) * vectors * 4 *
         loops_.width;
}

Elements Lowering::elements_of(int cursor) const {
  const std::int64_t stride = loops_.lanes.strides[cursor];
  return {cursor, strand_.start * stride, stride, strand_.count,
          cursor < index_cursor() ? call_.operand(cursor).dtype() : DType::i64};
}

void Lowering::begin(Cadence cadence, int stage, const Strand& strand) {
  cadence_ = cadence;
  stage_ = stage;
  strand_ = strand;
  // A value that is the same along the lanes' axis fills them all.
  const bool fills_lanes = cadence == uniform || (cadence == per_row && !loops_.rows_are_lanes);
  w_.lanes_in_use = fills_lanes ? loops_.width : strand.count;
  known_.assign(analysis_.facts.size(), {});
}

VectorOps Lowering::setup() {
  begin(uniform, 0, {.count = 1});
  compute_shared_and_checks();
  return w_.take();
}

VectorOps Lowering::before_stage(int stage, const Strand& strand, int strands) {
  begin(per_row, stage, strand);
  const std::vector<int> reductions = analysis_.reductions(stage - 1);
  for (std::size_t n = 0; n < reductions.size(); ++n) {
    Vector total = accumulator(stage - 1, n, strand.number);
    if (!loops_.rows_are_lanes) {
      for (int other = 1; other < strands; ++other)
        total = combine(reductions[n], total, accumulator(stage - 1, n, other));
      for (int distance = loops_.width / 2; distance > 0; distance /= 2)
        total = combine(reductions[n], total, w_.emit(Code::swap_lanes, total, distance));
    }
    known_[reductions[n]] = total;
  }
  compute_shared_and_checks();
  store_outputs();
  return w_.take();
}

VectorOps Lowering::clear_accumulators(int stage, int strands) {
  const std::vector<int> reductions = analysis_.reductions(stage);
  for (std::size_t n = 0; n < reductions.size(); ++n) {
    for (int strand = 0; strand < strands; ++strand)
      w_.emit_to(accumulator(stage, n, strand), Code::move, identity_of(reductions[n]));
  }
  return w_.take();
}

VectorOps Lowering::use_totals(Totals use, int stage, int strands) {
  const std::vector<int> reductions = analysis_.reductions(stage);
  for (std::size_t n = 0; n < reductions.size(); ++n) {
    for (int strand = 0; strand < strands; ++strand) {
      const Vector block = accumulator(stage, n, strand);
      const Vector total = {Vector::Home::slot, block.number};
      if (use == Totals::clear) w_.emit_to(total, Code::move, identity_of(reductions[n]));
      if (use == Totals::add) w_.emit_to(total, Code::move, combine(reductions[n], block, total));
      if (use == Totals::take) w_.emit_to(block, Code::move, total);
    }
  }
  return w_.take();
}

VectorOps Lowering::elements(int stage, const Strand& strand) {
  begin(per_element, stage, strand);
  compute_shared_and_checks();
  const std::vector<int> reductions = analysis_.reductions(stage);
  for (std::size_t n = 0; n < reductions.size(); ++n)
    accumulate(reductions[n], accumulator(stage, n, strand.number));
  store_outputs();
  return w_.take();
}

void Lowering::compute_shared_and_checks() {
  for (int value = 0; value < std::ssize(known_); ++value) {
    const Analysis::Facts& facts = analysis_.facts[value];
    if (facts.cadence != cadence_ || facts.stage != stage_ || facts.uses == 0) continue;
    if (analysis_.op_of(value) == ir::Op::require) {
      const Vector unmet =
          w_.emit(Code::bit_xor, value_of(analysis_.argument(value, 0)), w_.word(~0U));
      w_.emit(Code::fail_if, unmet, strand_.count);
    } else if (analysis_.handovers[value].is_shared && cadence_ != per_element &&
               analysis_.op_of(value) != ir::Op::constant) {
      w_.emit_to(slot_of(value), Code::move, value_of(value));
    }
  }
}

void Lowering::store_outputs() {
  for (const bool is_late : {false, true}) {
    std::vector<Analysis::Store> stores = analysis_.stores;
    std::erase_if(stores, [&](const Analysis::Store& store) {
      return store.cadence != cadence_ || store.stage != stage_ || store.is_late != is_late;
    });
    for (const Analysis::Store& store : stores) {
      if (is_late) value_of(store.value);
    }
    for (const Analysis::Store& store : stores) {
      const Elements target = elements_of(store.cursor);
      Vector value = value_of(store.value);
      if (store.adds) value = w_.emit(Code::add, value, w_.emit(Code::load, target));
      if (target.dtype == DType::bf16) value = emit_rounding(w_, value, target.dtype);
      w_.emit(can_stream(store) ? Code::stream : Code::store, target, value);
    }
  }
}

bool Lowering::can_stream(const Analysis::Store& store) const {
  const auto keeps_alignment = [&](const Axis& axis) {
    return axis.strides[store.cursor] % line_bytes == 0;
  };
  const Elements target = elements_of(store.cursor);
  return stores_ == Stores::streamed && !store.adds && !store.is_late &&
         call_.operand(store.cursor).shape() == *call_.map().shape && target.dtype == DType::f32 &&
         target.stride == 4 && target.count == loops_.width &&
         std::ranges::all_of(loops_.along, keeps_alignment) &&
         std::ranges::all_of(loops_.across, keeps_alignment);
}

Vector Lowering::value_of(int value) {
  if (known_[value]) return known_[value];
  const Analysis::Facts& facts = analysis_.facts[value];
  const bool is_ours =
      facts.cadence == cadence_ && (cadence_ == per_element || facts.stage == stage_);
  if (!is_ours && analysis_.op_of(value) != ir::Op::constant) return slot_of(value);
  const Analysis::Handover& handover = analysis_.handovers[value];
  if (handover.kept < 0) return known_[value] = compute(value);

  const std::int64_t place =
      loops_.rows_are_lanes ? std::int64_t{strand_.number} * loops_.width : strand_.start;
  const Elements kept{kept_cursor(), handover.kept * kept_bytes() + 4 * place, 4, loops_.width};
  if (handover.first_stage < stage_) return known_[value] = w_.emit(Code::load, kept);
  const Vector result = compute(value);
  w_.emit(Code::store, kept, result);
  return known_[value] = result;
}

// The processor foresees a walk straight through memory, but not these two: down a strip of a wide
// matrix, and on to the next row after several stages on this one.
void Lowering::prefetch(int cursor) {
  constexpr std::int64_t cached_bytes = 16 << 20;
  constexpr std::int64_t terms_ahead = 16;
  Elements later = elements_of(cursor);
  const bool is_cached =
      stores_ == Stores::cached && call_.operand(cursor).bytes().size() < cached_bytes;
  if (is_cached || cadence_ != per_element || later.stride != size_of(later.dtype) ||
      later.offset % line_bytes != 0)
    return;
  std::int64_t distance = 0;
  if (loops_.rows_are_lanes) {
    const std::int64_t stride = loops_.along[0].strides[cursor];
    if (std::abs(stride) > 4 * line_bytes) distance = terms_ahead * stride;
  } else if (stage_ > 0 && stage_ == analysis_.last_stage && !loops_.across.empty()) {
    distance = loops_.across[0].strides[cursor];
  }
  later.offset += distance;
  if (distance != 0) w_.emit(Code::prefetch, later);
}

Vector Lowering::convert(int value, ir::Kind kind) {
  const bool is_mask = analysis_.program.code[value].kind == ir::Kind::boolean;
  if (is_mask == (kind == ir::Kind::boolean)) return value_of(value);
  return is_mask ? w_.emit(Code::bit_and, value_of(value), w_.real(1))
                 : w_.emit(Code::not_equal, value_of(value), w_.real(0));
}

Vector Lowering::compute_sum(int value) {
  const bool adds = analysis_.op_of(value) == ir::Op::add;
  if (const int product = analysis_.absorbed_by(value); product >= 0) {
    const Vector other =
        value_of(analysis_.argument(value, analysis_.argument(value, 0) == product ? 1 : 0));
    const Vector a = value_of(analysis_.argument(product, 0));
    return w_.emit(adds ? Code::mul_add : Code::neg_mul_add, a,
                   value_of(analysis_.argument(product, 1)), other);
  }
  const Vector a = value_of(analysis_.argument(value, 0));
  return w_.emit(adds ? Code::add : Code::sub, a, value_of(analysis_.argument(value, 1)));
}

Vector Lowering::compute_power(int value) {
  const Vector x = value_of(analysis_.argument(value, 0));
  const std::optional<double> fixed = analysis_.fixed_value(call_, analysis_.argument(value, 1));
  if (fixed == 1.0) return x;
  if (fixed == 2.0) return w_.emit(Code::mul, x, x);
  return emit_pow(w_, x, value_of(analysis_.argument(value, 1)));
}

Vector Lowering::compute(int value) {
  using ir::Op;
  const ir::Instruction& instruction = analysis_.program.code[value];
  const bool is_mask = instruction.kind == ir::Kind::boolean;
  switch (instruction.op) {
    case Op::constant: {
      const Access* source = source_of(call_, instruction);
      const bool is_variable = source != nullptr && source->variable != nullptr;
      return is_variable ? w_.variable(*source->number) : w_.real(instruction.constant.real());
    }
    case Op::input: {
      prefetch(instruction.number);
      const Vector loaded = w_.emit(Code::load, elements_of(instruction.number));
      return is_mask ? w_.emit(Code::not_equal, loaded, w_.real(0)) : loaded;
    }
    case Op::index_in_row: {
      const Elements index = elements_of(index_cursor());
      return w_.emit(Code::add, w_.emit(Code::position, index), w_.ramp(index.stride));
    }
    case Op::cast: return convert(instruction.arguments[0], instruction.kind);
    case Op::add:
    case Op::sub: return compute_sum(value);
    case Op::pow: return compute_power(value);
    default: break;
  }

  const bool compares = instruction.op >= Op::less && instruction.op <= Op::not_equal;
  std::array<Vector, 3> arguments;
  for (int n = 0; n < 3 && instruction.arguments[n] >= 0; ++n) {
    arguments[n] = compares ? convert(instruction.arguments[n], ir::Kind::real)
                            : value_of(instruction.arguments[n]);
  }
  const auto [a, b, c] = arguments;
  switch (instruction.op) {
    case Op::mul: return w_.emit(Code::mul, a, b);
    case Op::div: return w_.emit(Code::div, a, b);
    case Op::neg: return w_.emit(Code::bit_xor, a, w_.real(-0.0));
    case Op::abs: return w_.emit(Code::bit_and, a, w_.word(~0U >> 1));
    case Op::sqrt: return w_.emit(Code::sqrt, a);
    case Op::floor: return w_.emit(Code::floor, a);
    case Op::exp: return emit_exp(w_, a);
    case Op::expm1: return emit_expm1(w_, a);
    case Op::log: return emit_log(w_, a);
    case Op::log1p: return emit_log1p(w_, a);
    case Op::tanh: return emit_tanh(w_, a);
    case Op::sin: return emit_sin(w_, a);
    case Op::cos: return emit_cos(w_, a);
    case Op::erf: return emit_erf(w_, a);
    case Op::erfc: return emit_erfc(w_, a);
    case Op::round_like: {
      const Access& model = call_.inputs[instruction.number];
      return model.geometry != nullptr ? emit_rounding(w_, a, model.dtype()) : a;
    }
    case Op::maximum: return is_mask ? w_.emit(Code::bit_or, a, b) : extreme(true, a, b);
    case Op::minimum: return is_mask ? w_.emit(Code::bit_and, a, b) : extreme(false, a, b);
    case Op::less: return w_.emit(Code::less, a, b);
    case Op::less_equal: return w_.emit(Code::less_equal, a, b);
    case Op::equal: return w_.emit(Code::equal, a, b);
    case Op::not_equal: return w_.emit(Code::not_equal, a, b);
    default: return w_.emit(Code::select, a, b, c);
  }
}

// The instruction passes on a NaN in b, and the mask is one where a is.
Vector Lowering::extreme(bool is_maximum, Vector a, Vector b, Vector target) {
  const Vector chosen = w_.emit(is_maximum ? Code::larger : Code::smaller, a, b);
  const Vector is_nan = w_.emit(Code::unordered, a, a);
  if (!target) return w_.emit(Code::bit_or, chosen, is_nan);
  w_.emit_to(target, Code::bit_or, chosen, is_nan);
  return target;
}

Vector Lowering::combine(int reduction, Vector a, Vector b, Vector target) {
  const ir::Op op = analysis_.op_of(reduction);
  if (op != ir::Op::sum) return extreme(op == ir::Op::max, a, b, target);
  if (!target) return w_.emit(Code::add, a, b);
  w_.emit_to(target, Code::add, a, b);
  return target;
}

Vector Lowering::identity_of(int reduction) {
  constexpr double largest = std::numeric_limits<double>::infinity();
  const ir::Op op = analysis_.op_of(reduction);
  return w_.real(op == ir::Op::sum ? 0 : op == ir::Op::max ? -largest : largest);
}

void Lowering::accumulate(int reduction, Vector accumulator) {
  const int term = analysis_.argument(reduction, 0);
  const bool has_spare_lanes = !loops_.rows_are_lanes && strand_.count < loops_.width;
  if (!has_spare_lanes && analysis_.absorbed_by(reduction) >= 0) {
    const Vector a = value_of(analysis_.argument(term, 0));
    return w_.emit_to(accumulator, Code::mul_add, a, value_of(analysis_.argument(term, 1)),
                      accumulator);
  }
  Vector next = value_of(term);
  if (has_spare_lanes)
    next = w_.emit(Code::select, w_.first_lanes(strand_.count), next, identity_of(reduction));
  combine(reduction, next, accumulator, accumulator);
}

}  // namespace spool::detail::cpu

#include "spool/core/plan/plan.h"

#include <algorithm>
#include <bit>

#include "spool/core/formula/cost.h"

namespace spool::detail {

void Variable::set(std::int64_t value) {
  if (kind == Kind::offset) {
    shift = value - planned;
    return;
  }
  number = kind == Kind::integer ? Scalar(value) : Scalar(std::bit_cast<double>(value));
  if (is_rounded) number = static_cast<float>(number.real());
}

bool is_in_doubles(const Call& call) {
  const auto is_double = [](const Access& access) {
    return access.geometry != nullptr && access.dtype() == DType::f64;
  };
  return std::ranges::any_of(call.inputs, is_double) ||
         std::ranges::any_of(call.outputs, is_double);
}

bool takes_numbers(const Call& call) {
  return call.is_map() && std::ranges::count(call.map().formula->program().code, ir::Op::round_like,
                                             &ir::Instruction::op) == 0;
}

bool is_copy(const Call& call) {
  return call.is_map() && call.map().formula->program().code.size() == 1 &&
         call.map().formula->program().code[0].op == ir::Op::input && call.inputs.size() == 1 &&
         call.inputs[0].has_data() && call.outputs.size() == 1 &&
         call.outputs[0].request == Request::write;
}

void keep_only(std::vector<Access>& operands, std::uint64_t set) {
  std::size_t kept = 0;
  for (std::size_t n = 0; n < operands.size(); ++n) {
    if ((set >> n & 1U) != 0) operands[kept++] = operands[n];
  }
  operands.resize(kept);
}

std::int64_t work_of(const Call& call) {
  if (call.is_product()) return call.outputs[0].shape().count() * call.inputs[0].shape()[-1];
  if (!call.is_map()) return 0;
  std::int64_t each = std::ssize(call.outputs);
  for (const ir::Instruction& instruction : call.map().formula->program().code)
    each += cost_of(instruction.op);
  return each * call.map().shape->count();
}

bool has_variable_operands(const Plan& plan) {
  const auto is_variable = [](const Access& access) { return access.variable != nullptr; };
  return !plan.variables.empty() && std::ranges::any_of(plan.calls, [&](const Call& call) {
    return std::ranges::any_of(call.inputs, is_variable) ||
           std::ranges::any_of(call.outputs, is_variable);
  });
}

Access Plan::number(Scalar value) {
  const std::tuple bits(value.is_integer(), value.integer(),
                        std::bit_cast<std::uint64_t>(value.real()));
  return {.number = &numbers_.emplace(bits, value).first->second};
}

Access Plan::rounded_number(const Access& source) {
  const Scalar value = static_cast<float>(source.number->real());
  if (source.variable == nullptr) return number(value);
  Variable& variable = variables.emplace_back(*source.variable);
  variable.is_rounded = true;
  variable.number = value;
  return {.number = &variable.number, .variable = &variable};
}

Access Plan::add_temporary(DType dtype, const Shape& shape) {
  const Geometry* whole = geometry(dtype, shape, contiguous_strides(shape));
  buffers.push_back({.is_written = true, .reach = whole->reach});
  return {whole, 0, static_cast<int>(buffers.size()) - 1, Request::write};
}

Access Plan::slice(Access whole, int axis, std::int64_t start, std::int64_t count) {
  whole.offset += start * whole.strides()[axis] * size_of(whole.dtype());
  whole.geometry = geometry(whole.dtype(), whole.shape().with(axis, count), whole.strides());
  return whole;
}

Access Plan::transposed(Access matrix) {
  const auto swapped = [](const Shape& pair) { return Shape{pair[1], pair[0]}; };
  matrix.geometry = geometry(matrix.dtype(), swapped(matrix.shape()), swapped(matrix.strides()));
  return matrix;
}

Call Plan::formula_call(const Formula& formula, const Shape& shape, AxisMask along,
                        std::vector<Access> inputs, std::vector<Access> outputs) {
  Call call{operation::Map{&formula}, std::move(inputs), std::move(outputs)};
  call.may_fail = may_fail(call.operation);
  Shape space;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (has_axis(along, axis)) call.map().along |= 1U << space.rank();
    space.push_back(shape[axis]);
  }
  call.map().shape = this->shape(space);
  call.for_each_access([&](Access& access) {
    Shape sizes;
    Strides strides;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 1) continue;
      const int own = axis - shape.rank() + access.shape().rank();
      const std::int64_t size = own < 0 ? 1 : access.shape()[own];
      const bool is_broadcast = size == 1 || (size > 1 && access.strides()[own] == 0);
      sizes.push_back(is_broadcast ? 1 : size);
      strides.push_back(is_broadcast ? 0 : access.strides()[own]);
    }
    access.geometry = geometry(access.dtype(), sizes, strides);
  });
  return call;
}

const Formula& Plan::identity() {
  static const Formula same = [](Value x) { return x; };
  return *copy_of(same);
}

Call Plan::copy_call(const Access& source, const Access& target) {
  return formula_call(identity(), target.shape(), 0, {source}, {target});
}

void Plan::replace(std::unordered_map<std::size_t, std::vector<Call>> replacements) {
  if (replacements.empty()) return;
  std::size_t place = 0;
  for (Call& call : std::exchange(calls, {})) {
    if (const auto found = replacements.find(place++); found != replacements.end()) {
      std::ranges::move(found->second, std::back_inserter(calls));
    } else {
      calls.push_back(std::move(call));
    }
  }
}

}  // namespace spool::detail

#include "spool/core/replay/plan.h"

#include <algorithm>
#include <bit>

#include "spool/core/formula/cost.h"

namespace spool::detail {

bool is_in_doubles(const Call& call) {
  const auto is_double = [](const Access& access) {
    return access.geometry != nullptr && access.dtype() == DType::f64;
  };
  return std::ranges::any_of(call.inputs, is_double) ||
         std::ranges::any_of(call.outputs, is_double);
}

std::int64_t work_of(const Call& call) {
  if (call.kind == Call::Kind::matmul)
    return call.outputs[0].shape().count() * call.inputs[0].shape()[-1];
  if (call.kind != Call::Kind::formula) return 0;
  std::int64_t each = std::ssize(call.outputs);
  for (const ir::Instruction& instruction : call.formula->program().code)
    each += cost_of(instruction.op);
  return each * call.shape->count();
}

const Geometry* Plan::geometry(DType dtype, const Shape& shape, const Strides& strides) {
  Geometry geometry{dtype, shape, strides, {0, size_of(dtype)}, static_cast<std::uint64_t>(dtype)};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::int64_t span = (shape[axis] - 1) * strides[axis] * size_of(dtype);
    (span < 0 ? geometry.reach.begin : geometry.reach.end) += span;
    geometry.hash = mix(mix(geometry.hash + 1, shape[axis]), strides[axis]);
  }
  if (shape.count() == 0) geometry.reach = {};
  return &*geometries_.insert(geometry).first;
}

Access Plan::number(Scalar value) {
  const std::tuple bits(value.is_integer(), value.integer(),
                        std::bit_cast<std::uint64_t>(value.real()));
  return {.number = &numbers_.emplace(bits, value).first->second};
}

std::string identity_of(const ir::Program& program) {
  std::vector<std::int64_t> words = {program.input_count, std::ssize(program.code),
                                     std::ssize(program.outputs)};
  for (const auto& [op, arguments, number, constant, kind] : program.code) {
    words.insert(words.end(), {static_cast<int>(op) | static_cast<int>(kind) << 8 | number << 16,
                               arguments[0], arguments[1], arguments[2]});
    if (op != ir::Op::constant) continue;
    words.insert(words.end(), {std::bit_cast<std::int64_t>(constant.real()), constant.integer(),
                               constant.is_integer() ? 1 : 0});
  }
  words.insert(words.end(), program.outputs.begin(), program.outputs.end());
  std::string identity(reinterpret_cast<const char*>(words.data()), words.size() * sizeof words[0]);
  for (const std::string& message : program.messages) identity.append(message).push_back('\0');
  return identity;
}

const Formula* Plan::formula(const ir::Program& program) {
  std::unique_ptr<Formula>& known = formulas_[identity_of(program)];
  if (!known) known = formula_of(program);
  return known.get();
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
  Call call{.kind = Call::Kind::formula,
            .may_fail = !formula.program().messages.empty(),
            .name = "formula",
            .inputs = std::move(inputs),
            .outputs = std::move(outputs),
            .formula = &formula};
  Shape space;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (has_axis(along, axis)) call.along |= 1U << space.rank();
    space.push_back(shape[axis]);
  }
  call.shape = this->shape(space);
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
  return *formula(same.program());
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

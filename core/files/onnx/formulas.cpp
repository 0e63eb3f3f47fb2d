#include "spool/core/files/onnx/formulas.h"

#include <limits>

namespace spool::detail::onnx {
namespace {

using ir::Op;

/// ONNX's operator for an instruction, if it has one that does just the same.
std::string_view operator_for(Op op) {
  switch (op) {
    case Op::add: return "Add";
    case Op::sub: return "Sub";
    case Op::mul: return "Mul";
    case Op::div: return "Div";
    case Op::neg: return "Neg";
    case Op::abs: return "Abs";
    case Op::pow: return "Pow";
    case Op::sqrt: return "Sqrt";
    case Op::exp: return "Exp";
    case Op::log: return "Log";
    case Op::tanh: return "Tanh";
    case Op::sin: return "Sin";
    case Op::cos: return "Cos";
    case Op::erf: return "Erf";
    case Op::floor: return "Floor";
    default: return {};
  }
}

/// Makes the node for one instruction from those of its arguments.
struct Instructions {
  Graph& graph;
  const Shape& space;
  AxisMask along;

  Id map(std::string_view op, List<Id> inputs) const { return graph.map(op, inputs); }
  Id like(Id model, Scalar number) const { return graph.number(number, graph.dtype(model)); }
  bool is_boolean(Id x) const { return graph.dtype(x) == DType::boolean; }
  Id counted(Id x) const { return is_boolean(x) ? graph.cast(x, DType::i64) : x; }
  Id compare(std::string_view op, Id a, Id b) const {
    return graph.map(op, {counted(a), counted(b)}, DType::boolean);
  }
  Id equals(Id a, Scalar number) const { return compare("Equal", a, like(a, number)); }
  /// The sizes of a row's axes, and 1 for the others.
  Shape row() const { return collapse(space, ~along); }

  // ONNX Runtime has no `Where` for booleans.
  Id select(Id condition, Id a, Id b) const {
    if (!is_boolean(a)) return map("Where", {condition, a, b});
    return map("Or", {map("And", {condition, a}), map("And", {map("Not", {condition}), b})});
  }

  // Runtimes join a `Relu` to the convolution or product before it.
  Id maximum(Id a, Id b) const {
    if (is_boolean(a)) return map("Or", {a, b});
    const std::vector<Scalar>& least = graph.nodes[b].numbers;
    const bool is_relu = is_floating(graph.dtype(a)) && least.size() == 1 && least[0].real() == 0;
    return is_relu ? map("Relu", {a}) : map("Max", {a, b});
  }

  /// A divisor of 1 in the place of 0 gives the remainder 0.
  Id divisor(Id b) const { return select(equals(b, 0), like(b, 1), b); }
  Id quotient(Id a, Id b) const {
    const Id whole = map("Sub", {a, map("Mod", {a, divisor(b)})});
    return select(equals(b, 0), like(a, 0), map("Div", {whole, divisor(b)}));
  }

  // ONNX has neither of these two. The quotients make up for the rounding of a number near 1.
  Id log1p(Id x) const {
    const Id sum = map("Add", {x, like(x, 1)});
    const Id kept = map("Sub", {sum, like(x, 1)});
    const Id factor = select(compare("Equal", kept, x), like(x, 1), map("Div", {x, kept}));
    return select(equals(kept, 0), x, map("Mul", {map("Log", {sum}), factor}));
  }
  Id expm1(Id x) const {
    const Id power = map("Exp", {x});
    const Id rough = map("Sub", {power, like(x, 1)});
    const Id fine = map("Mul", {rough, map("Div", {x, map("Log", {power})})});
    return select(compare("Less", map("Abs", {x}), like(x, 0.5)), select(equals(rough, 0), x, fine),
                  rough);
  }

  // ONNX leaves the conversion of a real that does not fit undefined.
  Id convert(Id x, DType dtype) const {
    if (dtype != DType::i64 || !is_floating(graph.dtype(x))) return graph.cast(x, dtype);
    using Limits = std::numeric_limits<std::int64_t>;
    const auto integer = [&](std::int64_t number) { return graph.number(number, dtype); };
    const Id limit =
        select(compare("Less", like(x, 0), x), integer(Limits::max()),
               select(compare("Less", x, like(x, 0)), integer(Limits::min()), integer(0)));
    return select(compare("Less", map("Abs", {x}), like(x, 0x1p63)), graph.cast(x, dtype), limit);
  }

  Id reduce(std::string_view op, Id x) const {
    Shape axes;
    for (int axis = 0; axis < space.rank(); ++axis) {
      if (has_axis(along, axis) && space[axis] != 1) axes.push_back(axis);
    }
    if (axes.rank() == 0) return x;
    const Shape terms = broadcast_shapes(graph.shape(x), row());
    const Id result = graph.apply(op, {graph.expand(counted(x), terms), graph.list(axes)},
                                  collapse(terms, along));
    return graph.cast(result, graph.dtype(x));
  }

  Id compute(Op op, DType dtype, List<Id> arguments) const {
    if (const std::string_view name = operator_for(op); !name.empty()) return map(name, arguments);
    if (op == Op::row_size) return graph.number(row().count(), dtype);
    if (op == Op::index_in_row) return graph.reshape(graph.range(row().count()), row());
    const Id a = arguments.front();
    const Id b = arguments.back();
    switch (op) {
      case Op::maximum: return maximum(a, b);
      case Op::minimum: return map(is_boolean(a) ? "And" : "Min", arguments);
      case Op::quotient: return quotient(a, b);
      case Op::remainder: return map("Mod", {a, divisor(b)});
      case Op::expm1: return expm1(a);
      case Op::log1p: return log1p(a);
      case Op::erfc: return map("Sub", {like(a, 1), map("Erf", {a})});
      case Op::less: return compare("Less", a, b);
      case Op::less_equal: return compare("LessOrEqual", a, b);
      case Op::equal: return compare("Equal", a, b);
      case Op::not_equal: return map("Not", {compare("Equal", a, b)});
      case Op::select: return select(a, arguments[1], b);
      case Op::cast: return convert(a, dtype);
      case Op::sum: return reduce("ReduceSum", a);
      case Op::max: return reduce("ReduceMax", a);
      case Op::min: return reduce("ReduceMin", a);
      default: fail("ONNX has no operator for one of its formula's instructions");
    }
  }
};

}  // namespace

DType real_dtype_of(Inputs inputs, Outputs outputs) {
  for (const Operand& input : inputs) {
    if (input.tensor() != nullptr && input.tensor()->dtype() == DType::f64) return DType::f64;
  }
  for (const Destination& output : outputs) {
    if (!output.is_skipped() && output.tensor().dtype() == DType::f64) return DType::f64;
  }
  return DType::f32;
}

std::vector<Id> add_formula(Graph& graph, const operation::Map& call, Inputs inputs,
                            Outputs outputs, const std::function<Id(const Tensor&)>& read) {
  const DType real = real_dtype_of(inputs, outputs);
  std::vector<DType> dtypes;
  for (const Operand& input : inputs) {
    const DType of_number = input.number().is_integer() ? DType::i64 : real;
    dtypes.push_back(input.tensor() != nullptr ? input.tensor()->dtype() : of_number);
  }
  for (const Destination& output : outputs)
    dtypes.push_back(output.is_skipped() ? real : output.tensor().dtype());
  const ir::Program program = ir::with_kinds(call.formula->program(), dtypes);

  // Only what an output needs is made, since the other inputs may have no data.
  std::vector<Id> nodes(program.code.size(), -1);
  const std::function<Id(int)> node_of = [&](int value) {
    Id& node = nodes[value];
    if (node >= 0) return node;
    const auto& [op, sources, number, constant, kind] = program.code[value];
    const DType dtype = std::array{DType::boolean, DType::i64, real}[static_cast<int>(kind)];
    std::vector<Id> arguments;
    for (const int source : sources) {
      if (source >= 0) arguments.push_back(node_of(source));
    }
    if (op == Op::constant) {
      node = graph.number(constant, dtype);
    } else if (op == Op::input) {
      const Tensor* tensor = inputs[number].tensor();
      node = tensor != nullptr ? graph.cast(graph.unexpanded(read(*tensor)), dtype)
                               : graph.number(inputs[number].number(), dtype);
    } else if (op == Op::round_like) {
      const DType model = is_floating(dtypes[number]) ? dtypes[number] : real;
      node = graph.cast(graph.rounded(arguments[0], model), real);
    } else {
      node = Instructions{graph, *call.shape, call.along}.compute(op, dtype, arguments);
    }
    return node;
  };
  std::vector<Id> results;
  results.reserve(outputs.size());
  for (std::size_t n = 0; n < outputs.size(); ++n)
    results.push_back(outputs[n].is_skipped() ? -1 : node_of(program.outputs[n]));
  return results;
}

}  // namespace spool::detail::onnx

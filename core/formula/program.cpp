#include "spool/core/formula/program.h"

#include <algorithm>
#include <bit>

#include "spool/core/hash.h"

namespace spool::ir {
namespace {

class KindResolver {
 public:
  KindResolver(const Program& source, std::span<const DType> inputs) : inputs_(inputs) {
    result_.input_count = source.input_count;
    result_.messages = source.messages;
    for (const Instruction& instruction : source.code) renamed_.push_back(resolve(instruction));
  }

  void add_output(int value, DType dtype) {
    result_.outputs.push_back(convert(renamed_[value], kind_of(dtype)));
  }
  Program take() { return std::move(result_); }

 private:
  int append(Instruction instruction, Kind kind) {
    instruction.kind = kind;
    result_.code.push_back(instruction);
    return static_cast<int>(result_.code.size()) - 1;
  }

  int convert(int value, Kind kind) {
    const Instruction source = result_.code[value];
    if (source.kind == kind) return value;
    if (source.op == Op::constant && kind == Kind::real) return append(source, kind);
    return append({.op = Op::cast, .arguments = {value, -1, -1}}, kind);
  }

  /// Converts `values` to the widest of their kinds, within the bounds, and returns that kind.
  Kind unify(std::span<int> values, Kind least, Kind most = Kind::real) {
    Kind kind = least;
    for (const int value : values) {
      if (value >= 0) kind = std::clamp(result_.code[value].kind, kind, most);
    }
    for (int& value : values) {
      if (value >= 0) value = convert(value, kind);
    }
    return kind;
  }

  int resolve(Instruction instruction) {
    const std::span<int> arguments = instruction.arguments;
    for (int& argument : arguments) {
      if (argument >= 0) argument = renamed_[argument];
    }
    if (instruction.op == Op::cast) return convert(arguments[0], instruction.kind);
    const Kind kind = convert_arguments(instruction);
    return append(instruction, kind);
  }

  /// Returns the kind of the result.
  Kind convert_arguments(Instruction& instruction) {
    const std::span<int> arguments = instruction.arguments;
    switch (instruction.op) {
      case Op::input: return kind_of(inputs_[instruction.number]);
      case Op::constant: return instruction.constant.is_integer() ? Kind::integer : Kind::real;
      case Op::index_in_row:
      case Op::row_size:
      case Op::quotient:
      case Op::remainder: return unify(arguments, Kind::integer, Kind::integer);
      case Op::add:
      case Op::sub:
      case Op::mul:
      case Op::neg:
      case Op::abs:
      case Op::sum: return unify(arguments, Kind::integer);
      case Op::maximum:
      case Op::minimum:
      case Op::max:
      case Op::min: return unify(arguments, Kind::boolean);
      case Op::less:
      case Op::less_equal:
      case Op::equal:
      case Op::not_equal: unify(arguments, Kind::boolean); return Kind::boolean;
      case Op::select:
      case Op::require:
        arguments[0] = convert(arguments[0], Kind::boolean);
        return unify(arguments.subspan(1), Kind::boolean);
      default: return unify(arguments, Kind::real);
    }
  }

  std::span<const DType> inputs_;
  std::vector<int> renamed_;
  Program result_;
};

}  // namespace

Program with_kinds(const Program& program, std::span<const DType> inputs,
                   std::span<const DType> outputs) {
  KindResolver resolver(program, inputs);
  for (std::size_t n = 0; n < outputs.size(); ++n)
    resolver.add_output(program.outputs[n], outputs[n]);
  return resolver.take();
}

}  // namespace spool::ir

std::uint64_t spool::detail::hash_of(const ir::Program& program) {
  std::uint64_t hash = mix(program.input_count, program.code.size());
  for (const auto& [op, arguments, number, constant, kind] : program.code) {
    hash = mix(hash, static_cast<int>(op) | static_cast<int>(kind) << 8 | number << 16);
    for (const int argument : arguments) hash = mix(hash, argument);
    if (op != ir::Op::constant) continue;
    hash = mix(hash, std::bit_cast<std::uint64_t>(constant.real()));
    hash = mix(mix(hash, constant.integer()), constant.is_integer());
  }
  for (const int output : program.outputs) hash = mix(hash, output);
  for (const std::string& message : program.messages)
    hash = mix(hash, std::hash<std::string>()(message));
  return hash;
}

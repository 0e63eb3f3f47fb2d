// Value `n` of the program is the variable `vn`: a scalar if it is uniform, an array over the
// team's rows `r` if it is per row, and local to the loop over a pack's elements `i` if it is per
// element.

#include "spool/backends/cuda/formula/print.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <set>

namespace spool::detail::cuda {
namespace {

using ir::Kind;
using ir::Op;

std::string_view type_of(DType dtype) {
  constexpr std::array names = {"Flag", "unsigned char", "int",   "Integer",
                                "F16",  "Bf16",          "float", "double"};
  return names[static_cast<int>(dtype)];
}

std::string_view type_of(Kind kind) {
  return std::array{"bool", "Integer", "Real"}[static_cast<int>(kind)];
}

/// In terms of its arguments, for the instructions that depend on nothing else.
std::string_view pattern_of(Op op) {
  switch (op) {
    case Op::add: return "add({}, {})";
    case Op::sub: return "sub({}, {})";
    case Op::mul: return "mul({}, {})";
    case Op::neg: return "neg({})";
    case Op::abs: return "magnitude({})";
    case Op::maximum: return "maximum({}, {})";
    case Op::minimum: return "minimum({}, {})";
    case Op::quotient: return "quotient({}, {})";
    case Op::remainder: return "modulo({}, {})";
    case Op::div: return "{} / {}";
    case Op::pow: return "power({}, {})";
    case Op::sqrt: return "sqrt({})";
    case Op::exp: return "exp({})";
    case Op::expm1: return "expm1({})";
    case Op::log: return "log({})";
    case Op::log1p: return "log1p({})";
    case Op::tanh: return "tanh({})";
    case Op::sin: return "sin({})";
    case Op::cos: return "cos({})";
    case Op::erf: return "erf({})";
    case Op::erfc: return "erfc({})";
    case Op::floor: return "floor({})";
    case Op::less: return "{} < {}";
    case Op::less_equal: return "{} <= {}";
    case Op::equal: return "{} == {}";
    case Op::not_equal: return "{} != {}";
    case Op::select: return "{} ? {} : {}";
    case Op::row_size: return "call.row_size";
    default: fail("the CUDA backend cannot print instruction {}", static_cast<int>(op));
  }
}

std::string literal_of(const Scalar& constant, Kind kind) {
  if (kind == Kind::integer)
    return fmt::format("Integer({:#x})", std::uint64_t(constant.integer()));
  if (std::isfinite(constant.real())) return fmt::format("Real({:#})", constant.real());
  return fmt::format("Real(__longlong_as_double({:#x}))",
                     std::bit_cast<std::uint64_t>(constant.real()));
}

class Printer {
 public:
  explicit Printer(const Outline& outline)
      : outline_(outline), code_(outline.program.code), signature_(outline.signature) {}

  std::string print() {
    line("using Real = {};", signature_.has_doubles ? "double" : "float");
    line("constexpr int width = {};", outline_.width);
    line("template <class Call>");
    open("__device__ __forceinline__ void run(const Call& call)");
    line("const Team<Call, {}, width, {}> team(call);", index_cursor() + 2,
         signature_.packs_rows());
    line("constexpr int rows = decltype(team)::rows;");
    for (const int value : values_at(Cadence::uniform, 0)) define(value);
    for (int stage = 0; stage <= outline_.reducing_stages; ++stage) {
      print_rows(stage);
      print_stage(stage);
    }
    if (outline_.finishes_at(Cadence::per_row)) print_finish();
    close();
    return std::move(text_);
  }

 private:
  template <class... Arguments>
  void line(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    text_ += std::string(2 * depth_, ' ') + fmt::format(format, arguments...) + '\n';
  }
  template <class... Arguments>
  void open(fmt::format_string<const Arguments&...> format, const Arguments&... arguments) {
    line("{} {{", fmt::format(format, arguments...));
    ++depth_;
  }
  void open_unrolled(char counter, std::string_view count) {
    line("#pragma unroll");
    open("for (int {0} = 0; {0} < {1}; ++{0})", counter, count);
  }
  void close() {
    --depth_;
    line("}}");
  }

  int index_cursor() const { return outline_.index_cursor(); }
  Cadence cadence_of(int value) const { return outline_.facts[value].cadence; }
  std::string_view stored_type(int cursor) const { return type_of(signature_.ports[cursor].dtype); }

  std::vector<int> values_at(Cadence cadence, int stage) const {
    return outline_.values_where([&](int value) {
      return cadence_of(value) == cadence && outline_.facts[value].stage == stage &&
             code_[value].op != Op::require && !is_reduction(code_[value].op);
    });
  }

  std::string name_of(int value) const {
    if (value < 0) return "";
    if (cadence_of(value) != Cadence::per_row) return fmt::format("v{}", value);
    return fmt::format("v{}{}[r]", value, is_reduction(code_[value].op) ? ".at" : "");
  }

  std::string input_of(int value) const {
    const int cursor = code_[value].number;
    if (signature_.ports[cursor].is_number) {
      const std::string_view real = signature_.has_doubles ? "f64" : "f32";
      return fmt::format("call.slots[{}].{}", cursor,
                         code_[value].kind == Kind::real ? real : "integer");
    }
    if (cadence_of(value) == Cadence::uniform)
      return fmt::format("*static_cast<const {}*>(call.slots[{}].data)", stored_type(cursor),
                         cursor);
    return fmt::format("x{}.at[{}]", cursor, cadence_of(value) == Cadence::per_row ? 'r' : 'i');
  }

  /// A product that only one sum uses is fused with it, by the CPU's rule.
  std::optional<std::string> fused(int value) const {
    const auto [a, b, c] = code_[value].arguments;
    const Op op = code_[value].op;
    if ((op != Op::add && op != Op::sub) || code_[value].kind != Kind::real) return std::nullopt;
    const std::string_view sign = op == Op::sub ? "-" : "";
    for (const int product : {b, a}) {
      if (code_[product].op != Op::mul || !outline_.can_be_absorbed(product) ||
          cadence_of(product) != cadence_of(value))
        continue;
      return fmt::format("fma({}{}, {}, {}{})", product == b ? sign : "",
                         name_of(code_[product].arguments[0]), name_of(code_[product].arguments[1]),
                         product == b ? "" : sign, name_of(product == b ? a : b));
    }
    return std::nullopt;
  }

  std::string expression_of(int value) const {
    const ir::Instruction& instruction = code_[value];
    const auto [a, b, c] = instruction.arguments;
    const std::string_view type = type_of(instruction.kind);
    switch (instruction.op) {
      case Op::input: return fmt::format("convert<{}>({})", type, input_of(value));
      case Op::constant: return literal_of(instruction.constant, instruction.kind);
      case Op::cast: return fmt::format("convert<{}>({})", type, name_of(a));
      case Op::index_in_row:
        return cadence_of(value) == Cadence::uniform
                   ? "0"
                   : fmt::format("at.offset({}, i)", index_cursor());
      case Op::round_like:
        if (!is_floating(signature_.ports[instruction.number].dtype)) return name_of(a);
        return fmt::format("convert<Real>(convert<{}>({}))", stored_type(instruction.number),
                           name_of(a));
      default:
        return fused(value).value_or(fmt::format(fmt::runtime(pattern_of(instruction.op)),
                                                 name_of(a), name_of(b), name_of(c)));
    }
  }

  void define(int value) {
    line("const {} v{} = {};", type_of(code_[value].kind), value, expression_of(value));
  }

  template <class Values>
  void load_inputs(const Values& values, std::string_view place) {
    for (const int value : values) {
      if (code_[value].op != Op::input) continue;
      const int cursor = code_[value].number;
      line("const auto x{0} = {1}.template load<{2}>({0});", cursor, place, stored_type(cursor));
    }
  }

  void print_check(int value, std::string_view place, char element) {
    const auto [condition, shown, none] = code_[value].arguments;
    line("if ({0}.has({1}) && !{2}) team.fail({0}, {1}, {3}, {4}, {5}({6}));", place, element,
         name_of(condition), code_[value].number, outline_.program.messages.size(),
         code_[value].kind == Kind::integer ? "Word" : "__double_as_longlong", name_of(shown));
  }

  void declare_results(const std::vector<Schedule::Output>& outputs, std::string_view count) {
    for (const auto [cursor, value, cadence] : outputs)
      line("{} y{}[{}];", type_of(code_[value].kind), cursor, count);
  }

  void store_results(const std::vector<Schedule::Output>& outputs, std::string_view place) {
    for (const auto [cursor, value, cadence] : outputs) {
      line("{0}.template {1}<{2}>({3}, y{3});", place,
           signature_.ports[cursor].request == Request::add ? "add_to" : "write",
           stored_type(cursor), cursor);
    }
  }

  /// The values of whole rows that this stage is the first to have.
  void print_rows(int stage) {
    const std::vector<int> values = values_at(Cadence::per_row, stage);
    if (values.empty()) return;
    load_inputs(values, "team.row");
    for (const int value : values) line("{} v{}[rows];", type_of(code_[value].kind), value);
    open_unrolled('r', "rows");
    for (const int value : values) line("v{}[r] = {};", value, expression_of(value));
    close();
  }

  void print_stage(int stage) {
    const std::vector<int> reductions = outline_.reductions(stage);
    if (reductions.empty() && !outline_.finishes_at(Cadence::per_element)) return;
    for (const int value : reductions) {
      const Op op = code_[value].op;
      line("Totals<{}, {}, rows> v{};", op == Op::sum ? "Sum" : (op == Op::max ? "Max" : "Min"),
           type_of(code_[value].kind), value);
    }
    print_elements(stage, reductions);
    for (const int value : reductions) line("team.reduce(v{}, {}, {});", value, reduced_++, stage);
    line("if (team.ends_with({})) return;", stage);
  }

  void print_elements(int stage, const std::vector<int>& reductions) {
    const std::vector<int> checks = outline_.checks(Cadence::per_element, stage);
    const std::vector<Schedule::Output> outputs = outline_.stored_in(stage);
    const std::set<int> terms = outline_.terms(stage);

    line("#pragma unroll 1");
    open("for (auto step = team.first(); step < team.end({}); step += team.stride())", stage);
    line("const auto at = team.place(step);");
    load_inputs(terms, "at");
    declare_results(outputs, "width");
    open_unrolled('i', "width");
    line("[[maybe_unused]] const int r = i % rows;");
    for (const int value : terms) define(value);
    for (const int value : checks) print_check(value, "at", 'i');
    for (const int value : reductions)
      line("if (at.has(i)) v{}.include(r, {});", value, name_of(code_[value].arguments[0]));
    for (const auto [cursor, value, cadence] : outputs)
      line("y{}[i] = {};", cursor, name_of(value));
    close();
    store_results(outputs, "at");
    close();
  }

  void print_finish() {
    const std::vector<Schedule::Output> outputs = outline_.outputs_at(Cadence::per_row);
    if (signature_.shaping != Shaping::single_elements) line("if (!team.leads()) return;");
    declare_results(outputs, "rows");
    open_unrolled('r', "rows");
    for (const int value : outline_.row_checks()) print_check(value, "team.row", 'r');
    for (const auto [cursor, value, cadence] : outputs)
      line("y{}[r] = {};", cursor, name_of(value));
    close();
    store_results(outputs, "team.row");
  }

  const Outline& outline_;
  const std::vector<ir::Instruction>& code_;
  const Signature& signature_;
  std::string text_;
  std::size_t depth_ = 0;
  int reduced_ = 0;
};

constexpr std::string_view preamble =
    "#include \"spool/backends/cuda/device/team.cuh\"\nusing namespace spool::detail::cuda;\n";

std::string_view index_type(const Outline& outline) {
  return outline.signature.is_wide ? "Integer" : "int";
}

// The compiler spills registers to fit more blocks on a processor, which hides the wait for memory.
// A formula as long as a second derivative waits for arithmetic instead.
bool is_long(const Outline& outline) { return outline.program.code.size() > 256; }

std::string print_head(const std::string& name, std::string_view arguments, bool has_long_formula) {
  return fmt::format(
      "extern \"C\" __global__ void __launch_bounds__(block_size{})\n"
      "{}(const __grid_constant__ {} call) {{\n",
      has_long_formula ? ", 1" : "", name, arguments);
}

/// In braces, without the zeros at the end.
std::string print_list(std::span<const Integer> numbers) {
  while (!numbers.empty() && numbers.back() == 0) numbers = numbers.first(numbers.size() - 1);
  return fmt::format("{{{}}}", fmt::join(numbers, ", "));
}

std::string print_loops(const Loops<Integer>& loops) {
  std::vector<std::string> strides;
  strides.reserve(loops.rank);
  for (int axis = 0; axis < loops.rank; ++axis) strides.push_back(print_list(loops.strides[axis]));
  return fmt::format("{{{}, {}, {}, {{{}}}}}", loops.rank, loops.count, print_list(loops.sizes),
                     fmt::join(strides, ", "));
}

}  // namespace

std::string kernel_name(const ir::Program& program) {
  std::string text = fmt::format("{}", fmt::join(program.outputs, " "));
  for (const ir::Instruction& instruction : program.code) {
    text += fmt::format(", {} {} {} {}", static_cast<int>(instruction.op),
                        fmt::join(instruction.arguments, " "), instruction.number,
                        instruction.constant.real());
  }
  return fmt::format("formula_{:08x}", static_cast<std::uint32_t>(std::hash<std::string>()(text)));
}

std::string print_function(const Outline& outline) { return Printer(outline).print(); }

std::string print_kernel(const Outline& outline, const std::string& name) {
  return fmt::format(
      "{}{}{}"
      "  if (call.is_update && follows_a_fault(call.reporter)) return;\n"
      "  run(assignment_in(call));\n"
      "}}\n",
      preamble, print_function(outline),
      print_head(name, fmt::format("FormulaArguments<{}>", index_type(outline)), is_long(outline)));
}

std::string print_traversal(const Traversal<Integer>& traversal) {
  const Packing<Integer>& packing = traversal.packing;
  return fmt::format("{{{}, {}, {}, {{{}, {}}}, {{{}, {}, {}, {}, {}}}, {}, {}}}",
                     traversal.threads_x, traversal.threads_y, traversal.layers,
                     traversal.tiling.height, traversal.tiling.lanes, packing.size, packing.pitch,
                     packing.spacing, packing.aligned, print_list(packing.strides),
                     print_loops(traversal.across), print_loops(traversal.along));
}

std::string print_joint_kernel(std::span<const Series> all, const std::string& name,
                               bool are_updates) {
  std::string text(preamble);
  std::string choice = "  unsigned block = blockIdx.x;\n";
  std::vector<std::string_view> functions;
  int slots = 0;
  bool has_long_formula = false;
  for (int n = 0; const Series& series : all) {
    const auto function = std::ranges::find(functions, series.function) - functions.begin();
    if (function == std::ssize(functions)) {
      functions.push_back(series.function);
      text += fmt::format("namespace function_{} {{\n{}}}\n", function, series.function);
    }
    text += fmt::format("__device__ constexpr Traversal<{}> traversal_{} = {};\n",
                        index_type(*series.outline), n, series.traversal);
    const std::int64_t each = series.blocks * series.layers;
    const std::string own_slots =
        series.calls == 1
            ? fmt::format("call.slots + {}", slots)
            : fmt::format("call.slots + {} + block / {} * {}", slots, each, series.slots);
    choice += fmt::format(
        "  if (block < {0})\n"
        "    return function_{1}::run(assignment_in(traversal_{2}, call.reporter, {3}, {4}, {5}, "
        "block % {6}, {7}));\n"
        "  block -= {0};\n",
        series.calls * each, function, n++, own_slots, series.outline->index_cursor(), series.stage,
        each, series.blocks);
    slots += series.calls * series.slots;
    has_long_formula = has_long_formula || is_long(*series.outline);
  }
  return fmt::format("{}{}{}{}}}\n", text,
                     print_head(name, fmt::format("JointArguments<{}>", slots), has_long_formula),
                     are_updates ? "  if (follows_a_fault(call.reporter)) return;\n" : "", choice);
}

}  // namespace spool::detail::cuda

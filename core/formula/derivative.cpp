// Every value is taken to exist once for each element, also a row's sum or an input that is
// broadcast. What it gathers is that element's share of its gradient, and shares are summed where
// they pass through a reduction or reach a smaller output.

#include "spool/core/formula/derivative.h"

#include <numbers>
#include <optional>

#include "spool/core/formula/program_builder.h"

namespace spool::detail {
namespace {

constexpr int first_input = 2;  // after dy and y

class Differentiator {
 public:
  explicit Differentiator(const ir::Program& source)
      : source_(source), shares_(source.code.size()) {
    for (ir::Instruction instruction : source.code) {
      for (int& argument : instruction.arguments) {
        if (argument >= 0) argument = ProgramBuilder::instruction_of(values_[argument]);
      }
      if (instruction.op == ir::Op::input || instruction.op == ir::Op::round_like)
        instruction.number += first_input;
      // The forward pass has made its checks.
      values_.push_back(instruction.op == ir::Op::require ? Value(0)
                                                          : ProgramBuilder::append(instruction));
    }
  }

  void give(int value, Value gradient, bool varies) {
    std::optional<Share>& share = shares_[value];
    share = share ? Share{share->gradient + gradient, share->varies || varies}
                  : Share{gradient, varies};
  }

  void run() {
    for (int value = static_cast<int>(values_.size()) - 1; value >= 0; --value) {
      if (const std::optional<Share> share = shares_[value]) pass_back(value, *share);
    }
  }

  /// Inputs are the first instructions of a program.
  Value gradient_of_input(int n) const {
    const std::optional<Share>& share = shares_[n];
    if (!share) return 0;
    // `run` would store shares that are alike throughout a row once, and not add them up.
    return share->varies ? share->gradient : select(index_in_row() < 0, 0, share->gradient);
  }

 private:
  struct Share {
    Value gradient;
    bool varies;  // along a row, whatever the inputs' shapes
  };

  void pass_back(int value, const Share& share) {
    using enum ir::Op;
    const ir::Instruction& instruction = source_.code[value];
    const auto argument = [&](int n) {
      return instruction.arguments[n] >= 0 ? values_[instruction.arguments[n]] : Value(0);
    };
    const Value a = argument(0);
    const Value b = argument(1);
    const Value y = values_[value];
    const Value dy = is_reduction(instruction.op) ? spool::sum(share.gradient) : share.gradient;
    const auto pass = [&](int n, Value gradient) {
      give(instruction.arguments[n], gradient, share.varies && !is_reduction(instruction.op));
    };
    // A branch that was not selected may have an infinite slope, and must still pass on nothing.
    const auto chain = [&](int n, Value slope) { pass(n, spool::select(dy == 0, 0, dy * slope)); };
    const auto to_the_winner = [&](Value first_wins, Value second_wins) {
      const Value part = spool::select(a == b, 0.5 * dy, dy);
      pass(0, spool::select(second_wins, 0, part));
      pass(1, spool::select(first_wins, 0, part));
    };
    constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

    switch (instruction.op) {
      case add: pass(0, dy); return pass(1, dy);
      case sub: pass(0, dy); return pass(1, -dy);
      case mul: chain(0, b); return chain(1, a);
      case div: chain(0, 1 / b); return chain(1, -y / b);
      case neg: return pass(0, -dy);
      case abs: return chain(0, (a > 0) - (a < 0));
      case maximum: return to_the_winner(a > b, b > a);
      case minimum: return to_the_winner(a < b, b < a);
      case pow:
        chain(0, spool::select(b == 0, 0, b * spool::pow(a, b - 1)));
        return chain(1, spool::select(a == 0, 0, y * spool::log(a)));
      case sqrt: return chain(0, 0.5 / y);
      case exp: return chain(0, y);
      case expm1: return chain(0, spool::exp(a));
      case log: return chain(0, 1 / a);
      case log1p: return chain(0, 1 / (1 + a));
      case tanh: return chain(0, 1 - y * y);
      case sin: return chain(0, spool::cos(a));
      case cos: return chain(0, -spool::sin(a));
      case erf: return chain(0, erf_slope * spool::exp(-a * a));
      case erfc: return chain(0, -erf_slope * spool::exp(-a * a));
      case select: pass(1, spool::select(a, dy, 0)); return pass(2, spool::select(a, 0, dy));
      case cast:
        if (instruction.kind == ir::Kind::real) pass(0, dy);
        return;
      case round_like:
      case sum: return pass(0, dy);
      case max:
      case min: return pass(0, spool::select(a == y, dy / spool::sum(to_real(a == y)), 0));
      default: return;  // the rest are flat, or have no arguments
    }
  }

  const ir::Program& source_;
  Values values_;  // of the source's instructions, in the new program
  std::vector<std::optional<Share>> shares_;
};

}  // namespace

ir::Program derivative_of(const ir::Program& program, int wanted) {
  ir::Program result;
  result.input_count = first_input + program.input_count;
  const ProgramBuilder builder(result);
  const Value dy = ProgramBuilder::append({.op = ir::Op::input, .number = 0});
  Differentiator differentiator(program);
  differentiator.give(program.outputs[0], dy, true);
  differentiator.run();
  for (int n = 0; n < wanted; ++n)
    result.outputs.push_back(ProgramBuilder::instruction_of(differentiator.gradient_of_input(n)));
  return result;
}

}  // namespace spool::detail

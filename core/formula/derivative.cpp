// Every value is taken to exist once for each element, also a row's sum or an input that is
// broadcast. What it gathers is that element's share of its gradient, and shares are summed where
// they pass through a reduction or reach a smaller output.
//
// A gradient often guards against 0 times infinity, as in select(dy == 0, 0, dy * slope). That
// is the product, and not a function that is flat where dy is 0. So an adjoint looks through such a
// guard: a `select` on an equality, whose other branch is 0 there by its very form.

#include "spool/core/formula/derivative.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <optional>

#include "spool/core/formula/program_builder.h"

namespace spool::detail {
namespace {

/// How far into a `select`'s branch the search for its zero goes.
constexpr int deepest_guard = 8;

class Differentiator {
 public:
  /// Without `adjoint`, each `select` means what it says. The source's inputs are numbered from
  /// `first_input` in the new program.
  Differentiator(const ir::Program& source, int first_input, const AdjointOptions* adjoint)
      : source_(source), adjoint_(adjoint), shares_(source.code.size()) {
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
    for (const ir::Instruction& instruction : source.code) {
      using enum ir::Op;
      const ir::Op op = instruction.op;
      may_overflow_.push_back(op == div || op == pow || op == exp || op == expm1 || op == log ||
                              op == log1p ||
                              std::ranges::any_of(instruction.arguments, [&](int argument) {
                                return argument >= 0 && may_overflow_[argument];
                              }));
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

  Value gradient_of_input(int n) const {
    const auto input = std::ranges::find_if(source_.code, [n](const ir::Instruction& instruction) {
      return instruction.op == ir::Op::input && instruction.number == n;
    });
    if (input == source_.code.end()) return 0;
    const std::optional<Share>& share = shares_[input - source_.code.begin()];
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
    // Beside a finite slope that guard only costs time, which adds up from order to order.
    const auto scale = [&](int n, Value slope, int source) {
      adjoint_ != nullptr && !may_overflow_[source] ? pass(n, dy * slope) : chain(n, slope);
    };
    const auto [first, second, third] = instruction.arguments;
    const auto to_the_winner = [&](Value first_wins, Value second_wins) {
      const Value part = spool::select(a == b, 0.5 * dy, dy);
      pass(0, spool::select(second_wins, 0, part));
      pass(1, spool::select(first_wins, 0, part));
    };
    constexpr double erf_slope = 2 * std::numbers::inv_sqrtpi;

    switch (instruction.op) {
      case add: pass(0, dy); return pass(1, dy);
      case sub: pass(0, dy); return pass(1, -dy);
      case mul: scale(0, b, second); return scale(1, a, first);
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
      case tanh: return scale(0, 1 - y * y, value);
      case sin: return scale(0, spool::cos(a), value);
      case cos: return scale(0, -spool::sin(a), value);
      case erf: return chain(0, erf_slope * spool::exp(-a * a));
      case erfc: return chain(0, -erf_slope * spool::exp(-a * a));
      case select:
        if (adjoint_ != nullptr && source_.code[first].op == equal && is_zero(second) &&
            vanishes(third, first))
          return pass_through_guard(third, first, share, 1);
        pass(1, spool::select(a, dy, 0));
        return pass(2, spool::select(a, 0, dy));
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

  bool is_zero(int value) const {
    return source_.code[value].op == ir::Op::constant && source_.code[value].constant.real() == 0;
  }

  /// Whether `value` is the difference of what the equality `test` compares.
  bool is_difference(int value, int test) const {
    const auto [a, b, none] = source_.code[test].arguments;
    const ir::Instruction& instruction = source_.code[value];
    return (value == a && is_zero(b)) ||
           (instruction.op == ir::Op::sub && instruction.arguments == source_.code[test].arguments);
  }

  /// Whether `value` has that difference as a factor.
  bool vanishes(int value, int test, int depth = 0) const {
    if (is_difference(value, test)) return true;
    if (depth == deepest_guard) return false;
    const ir::Instruction& instruction = source_.code[value];
    const auto has_factor = [&](int n) {
      return vanishes(instruction.arguments[n], test, depth + 1);
    };
    switch (instruction.op) {
      case ir::Op::mul: return has_factor(0) || has_factor(1);
      case ir::Op::div:
      case ir::Op::neg: return has_factor(0);
      case ir::Op::add:
      case ir::Op::sub: return has_factor(0) && has_factor(1);
      case ir::Op::select: return is_zero(instruction.arguments[1]) && has_factor(2);
      default: return false;
    }
  }

  /// `value` vanishes where `test` holds, and the guarded result is `slope` times `value`.
  void pass_through_guard(int value, int test, const Share& share, Value slope) {
    const Value holds = values_[test];
    const Value dy = share.gradient;
    if (is_difference(value, test)) {
      // Where the guard has met an infinite slope, the function is flat after all.
      const Value is_flat = holds && !(abs(slope) < std::numeric_limits<double>::infinity());
      const Value term = adjoint_->is_linear ? dy * slope : select(is_flat, 0, dy * slope);
      return give(value, select(dy == 0, 0, term), share.varies);
    }
    const auto [first, second, third] = source_.code[value].arguments;
    const auto follow = [&](int next, Value next_slope) {
      pass_through_guard(next, test, share, next_slope);
    };
    // What the other factor gets vanishes too, and has the same guard for the next order.
    const auto give_other = [&](int other, Value vanishing) {
      give(other, select(dy == 0, 0, select(holds, 0, dy * (slope * vanishing))), share.varies);
    };
    switch (source_.code[value].op) {
      case ir::Op::mul: {
        const bool is_first = vanishes(first, test);
        const int other = is_first ? second : first;
        follow(is_first ? first : second, slope * values_[other]);
        return give_other(other, values_[is_first ? first : second]);
      }
      case ir::Op::div:
        follow(first, slope / values_[second]);
        return give_other(second, -values_[value] / values_[second]);
      case ir::Op::neg: return follow(first, -slope);
      case ir::Op::add: follow(first, slope); return follow(second, slope);
      case ir::Op::sub: follow(first, slope); return follow(second, -slope);
      default:
        // A guard within this one gets its turn later, like any other value.
        if (source_.code[first].op == ir::Op::equal && vanishes(third, first)) {
          return give(value, select(dy == 0, 0, dy * slope), share.varies);
        }
        return pass_through_guard(third, test, {select(values_[first], 0, dy), share.varies},
                                  slope);
    }
  }

  const ir::Program& source_;
  const AdjointOptions* adjoint_;
  Values values_;                   // of the source's instructions, in the new program
  std::vector<bool> may_overflow_;  // whether finite inputs can make each infinite
  std::vector<std::optional<Share>> shares_;
};

}  // namespace

ir::Program derivative_of(const ir::Program& program, int wanted) {
  constexpr int first_input = 2;  // after dy and y
  ir::Program result;
  result.input_count = first_input + program.input_count;
  const ProgramBuilder builder(result);
  const Value dy = ProgramBuilder::append({.op = ir::Op::input, .number = 0});
  Differentiator differentiator(program, first_input, nullptr);
  differentiator.give(program.outputs[0], dy, true);
  differentiator.run();
  for (int n = 0; n < wanted; ++n)
    result.outputs.push_back(ProgramBuilder::instruction_of(differentiator.gradient_of_input(n)));
  return result;
}

ir::Program adjoint_of(const ir::Program& program, const AdjointOptions& options) {
  ir::Program result;
  result.input_count = program.input_count + static_cast<int>(program.outputs.size());
  const ProgramBuilder builder(result);
  Differentiator differentiator(program, 0, &options);
  for (int n = 0; n < std::ssize(program.outputs); ++n) {
    if ((options.given >> n & 1U) == 0) continue;
    const Value dy =
        ProgramBuilder::append({.op = ir::Op::input, .number = program.input_count + n});
    const bool is_per_row = (options.per_row >> n & 1U) != 0;
    differentiator.give(program.outputs[n], is_per_row ? select(index_in_row() == 0, dy, 0) : dy,
                        true);
  }
  differentiator.run();
  for (int n = 0; n < program.input_count; ++n)
    result.outputs.push_back(ProgramBuilder::instruction_of(differentiator.gradient_of_input(n)));
  return result;
}

}  // namespace spool::detail

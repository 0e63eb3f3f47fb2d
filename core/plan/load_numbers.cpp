// Each variable has two words: its i64 or f64, and then its f32. A formula must read the one of its
// own precision, since a tensor of f64, unlike a number, makes the whole formula f64.

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "spool/core/plan/passes.h"

namespace spool::detail {
namespace {

/// Whether the formula rounds to the dtype of input `n`, which a tensor in its place would change.
bool rounds_like(const Call& call, std::size_t n) {
  return std::ranges::any_of(call.map().formula->program().code, [&](const ir::Instruction& step) {
    return step.op == ir::Op::round_like && std::cmp_equal(step.number, n);
  });
}

}  // namespace

void load_numbers(Plan& plan) {
  std::unordered_map<const Variable*, std::int64_t> offsets;
  for (const Variable& variable : plan.variables) offsets.emplace(&variable, 16 * offsets.size());
  plan.buffers[plan.number_buffer].reach = {0, 16 * std::ssize(offsets)};

  for (Call& call : plan.calls) {
    if (!call.is_map()) continue;
    const int rank = call.map().shape->rank();
    const DType real = is_in_doubles(call) ? DType::f64 : DType::f32;
    for (std::size_t n = 0; n < call.inputs.size(); ++n) {
      Access& input = call.inputs[n];
      if (input.number == nullptr || input.variable == nullptr || rounds_like(call, n)) continue;
      const DType dtype = input.number->is_integer() ? DType::i64 : real;
      input = {plan.geometry(dtype, Shape::filled(rank, 1), Shape::filled(rank, 0)),
               offsets.at(input.variable) + (dtype == DType::f32 ? 8 : 0), plan.number_buffer};
    }
  }
}

std::vector<std::int64_t> number_buffer_contents(const Plan& plan) {
  std::vector<std::int64_t> words;
  for (const Variable& variable : plan.variables) {
    const Scalar& number = variable.number;
    words.push_back(number.is_integer() ? number.integer()
                                        : std::bit_cast<std::int64_t>(number.real()));
    const auto rounded = static_cast<float>(number.real());
    std::memcpy(&words.emplace_back(), &rounded, sizeof rounded);
  }
  return words;
}

}  // namespace spool::detail

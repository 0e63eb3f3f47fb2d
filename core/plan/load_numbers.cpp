// Each variable has two words: its i64 or f64, and then its f32. A formula must read the one of its
// own precision, since a tensor of f64, unlike a number, makes the whole formula f64.

#include <bit>
#include <cstring>

#include "spool/core/plan/passes.h"

namespace spool::detail {

void load_numbers(Plan& plan) {
  std::unordered_map<const Variable*, std::int64_t> offsets;
  for (const Variable& variable : plan.variables) offsets.emplace(&variable, 16 * offsets.size());
  plan.buffers[plan.number_buffer].reach = {0, 16 * std::ssize(offsets)};

  for (Call& call : plan.calls) {
    if (!takes_numbers(call)) continue;
    const int rank = call.map().shape->rank();
    const DType real = is_in_doubles(call) ? DType::f64 : DType::f32;
    for (Access& input : call.inputs) {
      if (input.number == nullptr || input.variable == nullptr) continue;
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

#pragma once

#include <algorithm>

#include "spool/backends/cpu/denormals.h"
#include "spool/backends/cpu/formula/recipe.h"

namespace spool::detail::cpu {

inline DType dtype_of(const Scalar& number) {
  return number.is_integer() ? DType::i64 : DType::f64;
}

/// Adding to an output is arithmetic too.
inline Denormals denormals_of(const FormulaCall& call) {
  const bool adds = std::ranges::count(call.outputs, Request::add, &Destination::request) > 0;
  return adds ? Denormals::flush : denormals_for(call.formula.program());
}

/// Memory for a cursor to read a number from.
class Number {
 public:
  void* hold(const Scalar& number) {
    if (number.is_integer()) return &(integer_ = number.integer());
    return &(real_ = number.real());
  }

 private:
  std::int64_t integer_ = 0;
  double real_ = 0;
};

using Cursors = std::array<Cursor, max_cursors>;

/// Whether any output is also an earlier operand.
inline bool overwrites_operand(const FormulaCall& call, const Cursors& cursors) {
  for (std::size_t n = call.inputs.size(); n < call.inputs.size() + call.outputs.size(); ++n) {
    for (std::size_t earlier = 0; earlier < n && cursors[n].data != nullptr; ++earlier) {
      if (cursors[earlier].data == cursors[n].data) return true;
    }
  }
  return false;
}

/// Whether that constrains the recipe. A lone output is stored after all is read in any case.
inline bool outputs_alias(const FormulaCall& call, const Cursors& cursors) {
  return call.outputs.size() > 1 && overwrites_operand(call, cursors);
}

}  // namespace spool::detail::cpu

#pragma once

#include "spool/backends/cpu/formula/recipe.h"

namespace spool::detail::cpu {

/// What a step does. `compute` is any instruction of the formula; the rest are the CPU's own.
enum class Action : std::uint8_t {
  compute,
  load,
  store,
  stream,  // a store that goes around the caches
  spread,  // a value to a finer cadence, as one vector where that will do
  spread_fully,
  mul_add,       // a b + c
  mul_sub,       // a b - c
  neg_mul_add,   // c - a b
  select_less,   // a < b ? c : d
  select_equal,  // a == b ? c : d
  dot,           // the sum of a b
};

struct KernelRequest {
  Action action = Action::compute;
  ir::Op op{};
  ir::Kind kind = ir::Kind::real;      // of the result
  ir::Kind argument = ir::Kind::real;  // of the last argument
  DType dtype = DType::f32;            // in memory
};

/// The kernels for one instruction set and one real type.
struct KernelSet {
  std::int64_t lanes;
  Kernel (*find)(const KernelRequest& request);
};

/// For the best instruction set that Highway finds on this processor.
const KernelSet& kernel_set(DType real);

}  // namespace spool::detail::cpu

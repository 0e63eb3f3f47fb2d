#pragma once

#include <functional>

#include "spool/core/backend/operand.h"

namespace spool {
namespace detail {

Tensor recompute(std::function<Tensor(std::span<const Tensor>)> function, List<Tensor> inputs);
bool is_recomputing();

}  // namespace detail

/// `function(inputs...)`, of which the tape keeps only the inputs: backward calls it again, in the
/// same mode and with the same random numbers. So whatever it refers to must last until then, and
/// stay the same, or backward throws. It
/// may use parameters and constants freely, but other tensors on the tape only as its arguments.
///
///     x = recompute([&block](const Tensor& input) { return block(input); }, x);
template <class Function, std::convertible_to<Tensor>... Inputs>
Tensor recompute(Function function, const Inputs&... inputs) {
  const auto unpack = [function = std::move(function)](std::span<const Tensor> given) {
    return [&]<std::size_t... N>(std::index_sequence<N...>) -> Tensor {
      return function(given[N]...);
    }(std::index_sequence_for<Inputs...>());
  };
  return detail::recompute(unpack, {inputs...});
}

}  // namespace spool

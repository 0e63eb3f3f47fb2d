#pragma once

#include <functional>
#include <string>
#include <vector>

#include "spool/core/backend/operand.h"
#include "spool/core/runtime/mode.h"

namespace spool {

class AnyLayer;

/// How derivatives are computed: as by `vjp` and a tape, or as by `jvp`.
enum class Differentiation : std::uint8_t {
  reverse,  ///< from the outputs' gradients back to the inputs
  forward,  ///< from the inputs' changes on to the outputs
};

/// The settings of `gradcheck`.
struct GradcheckOptions {
  double step = 1e-6;  ///< of the central differences
  /// An element passes if |analytic - numeric| <= absolute + relative * |numeric|.
  double absolute_tolerance = 1e-6;
  double relative_tolerance = 1e-5;                   ///< see `absolute_tolerance`
  std::uint64_t seed = 0;                             ///< of the weights on the outputs
  Mode mode = Mode::training;                         ///< in which the function runs
  Differentiation method = Differentiation::reverse;  ///< of the derivatives that are checked
  /// With 2, it checks the derivatives of the function's first derivative in a random direction,
  /// and so on. That direction's tensors count as further inputs.
  int order = 1;
};

/// The verdict, and the element that used up the most of its tolerance.
struct GradcheckReport {
  bool passed = true;   ///< whether every element was within its tolerance
  int input = 0;        ///< the number of the worst element's input
  Shape index{};        ///< its position there
  double analytic = 0;  ///< its derivative, as Spool computes it
  double numeric = 0;   ///< and by central differences

  /// The same as `passed`.
  explicit operator bool() const { return passed; }
};

/// The report as a sentence.
std::string to_string(const GradcheckReport& report);

namespace detail {

using CheckedFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

GradcheckReport check_gradients(const CheckedFunction& function, List<Tensor> inputs,
                                const GradcheckOptions& options);

template <std::size_t>
using TensorAt = const Tensor&;

/// Calls `function` with as many of the tensors as it has arguments, which must be all of them.
template <class Function, std::size_t... N>
auto spread(Function& function, const std::vector<Tensor>& inputs,
            std::index_sequence<N...> /*indices*/) {
  if constexpr (std::is_invocable_v<Function&, TensorAt<N>...>) {
    if (sizeof...(N) > 0 && sizeof...(N) != inputs.size()) {
      fail("gradcheck: the function takes {} tensors, and was given {}", sizeof...(N),
           inputs.size());
    }
    return function(inputs[N]...);
  } else {
    static_assert(sizeof...(N) < 16, "gradcheck needs a function of tensors");
    return spread(function, inputs, std::index_sequence<N..., sizeof...(N)>());
  }
}

}  // namespace detail

/// Compares the tape's gradients with central differences, for every element of every floating
/// input. The function takes the inputs one by one or as a vector, and returns a tensor or a
/// vector; its outputs are weighted at random, and each evaluation gets the same random numbers.
///
/// It works on f64 copies of the inputs. A `Parameter` is instead changed in place and restored,
/// so it must be f64, and a function without arguments can reach it through its module.
template <class Function>
  requires(!std::is_base_of_v<AnyLayer, std::remove_cvref_t<Function>>)
GradcheckReport gradcheck(Function&& function, List<Tensor> inputs,
                          const GradcheckOptions& options = {}) {
  const auto listed = [&](const std::vector<Tensor>& tensors) -> std::vector<Tensor> {
    if constexpr (std::is_invocable_v<Function&, const std::vector<Tensor>&>) {
      return {function(tensors)};
    } else {
      return {detail::spread(function, tensors, std::index_sequence<>())};
    }
  };
  return detail::check_gradients(listed, inputs, options);
}

/// The same for a layer from the registry. Its constant inputs are left out.
GradcheckReport gradcheck(AnyLayer& layer, List<Tensor> inputs,
                          const GradcheckOptions& options = {});

}  // namespace spool

template <>
struct fmt::formatter<spool::GradcheckReport> : spool::detail::ToStringFormatter {};

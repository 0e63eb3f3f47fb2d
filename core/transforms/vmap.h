#pragma once

#include <optional>

#include "spool/core/transforms/trees.h"

namespace spool {

/// Which axes `vmap` maps over.
struct VmapOptions {
  /// For each argument, the axis of its samples, or `std::nullopt` if all samples share it. One
  /// entry stands for all arguments.
  std::vector<std::optional<int>> in_axes = {0};
  int out_axis = 0;  ///< where the samples go in each result
};

namespace detail {

/// `sizes` has the number of tensors in each argument.
std::vector<Tensor> map_samples(const TensorFunction& function, std::span<const Tensor> tensors,
                                std::span<const std::size_t> sizes, const VmapOptions& options);

}  // namespace detail

/// A function that gives what `f` would give for each sample, stacked, but calls it only once.
/// Within `f`, the tensors have the shape of one sample, and each sample has its own random draws.
/// Numbers and modules among the arguments are shared by all samples.
///
///     Tensor ys = vmap(f)(xs);
///     Tensor scores = vmap(score, {.in_axes = {std::nullopt, 1}})(query, keys);
template <class Function>
auto vmap(Function f, VmapOptions options = {}) {
  return [held = std::make_shared<Function>(std::move(f)),
          options = std::move(options)](const auto&... arguments) {
    const auto call = [&](std::span<const Tensor> rest) {
      return std::apply(*held, std::tuple<decltype(detail::tree_like(arguments, rest))...>{
                                   detail::tree_like(arguments, rest)...});
    };
    std::optional<decltype(call({}))> of_sample;
    const std::array<std::size_t, sizeof...(arguments)> sizes = {
        detail::tensors_in(arguments).size()...};
    const std::vector<Tensor> results = detail::map_samples(
        [&](std::span<const Tensor> rest) {
          return detail::tensors_in(of_sample.emplace(call(rest)));
        },
        detail::tensors_in(std::tie(arguments...)), sizes, options);
    std::span<const Tensor> rest = results;
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): `map_samples` has called `f`
    return detail::tree_like(*of_sample, rest);
  };
}

}  // namespace spool

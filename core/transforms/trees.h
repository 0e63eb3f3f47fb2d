#pragma once

// The arguments and results of a transformed function are tensors, or vectors, arrays, tuples, maps
// and pairs of those, to any depth. These turn such a tree into a list of tensors and back.

#include <functional>
#include <map>
#include <span>
#include <string>

#include "spool/core/replay/leaves.h"

namespace spool::detail {

template <class T>
inline constexpr bool is_named = false;
template <class Item>
inline constexpr bool is_named<std::map<std::string, Item>> = true;

template <class T>
inline constexpr bool is_array = false;
template <class Item, std::size_t N>
inline constexpr bool is_array<std::array<Item, N>> = true;

/// `tree` with `change(x)` in the place of each tensor, in order. Anything else is copied.
template <class T, class Change>
auto map_tensors(const T& tree, Change& change) {
  if constexpr (std::is_base_of_v<Tensor, T>) {
    return Tensor(change(tree));
  } else if constexpr (is_sequence<T>) {
    std::vector<decltype(map_tensors(tree[0], change))> items;
    items.reserve(tree.size());
    for (const auto& item : tree) items.push_back(map_tensors(item, change));
    return items;
  } else if constexpr (is_named<T>) {
    std::map<std::string, decltype(map_tensors(tree.begin()->second, change))> items;
    for (const auto& [name, item] : tree) items.emplace(name, map_tensors(item, change));
    return items;
  } else if constexpr (is_array<T>) {
    return std::apply([&](const auto&... item) { return std::array{map_tensors(item, change)...}; },
                      tree);
  } else if constexpr (requires { std::pair(tree.first, tree.second) = tree; }) {
    return std::pair{map_tensors(tree.first, change), map_tensors(tree.second, change)};
  } else if constexpr (TupleLike<T>) {
    return std::apply(
        [&](const auto&... item) {
          return std::tuple<decltype(map_tensors(item, change))...>{map_tensors(item, change)...};
        },
        tree);
  } else if constexpr (TensorPair<T>) {
    const auto& [first, second] = tree;
    return T{change(first), change(second)};
  } else {
    return tree;
  }
}

template <class T>
std::vector<Tensor> tensors_in(const T& tree) {
  std::vector<Tensor> tensors;
  const auto add = [&](const Tensor& x) { return tensors.emplace_back(x); };
  map_tensors(tree, add);
  return tensors;
}

/// A tree like `model`, of the first tensors of `rest`, which it leaves out from then on.
template <class T>
auto tree_like(const T& model, std::span<const Tensor>& rest) {
  const auto take = [&](const Tensor& /*x*/) {
    return std::exchange(rest, rest.subspan(1)).front();
  };
  return map_tensors(model, take);
}

using TensorFunction = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

}  // namespace spool::detail

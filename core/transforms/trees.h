#pragma once

// The arguments and results of a transformed function are trees: tensors, or vectors, arrays,
// tuples, pairs, maps, optionals and small structs of those, to any depth. These turn a tree into a
// list of tensors and back.

#include <functional>
#include <span>

#include "spool/core/replay/leaves.h"
#include "spool/core/train/module.h"

namespace spool::detail {

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <class... Items, template <class...> class Template>
inline constexpr bool is_instance<Template<Items...>, Template> = true;

template <class T>
inline constexpr bool is_array = false;
template <class Item, std::size_t N>
inline constexpr bool is_array<std::array<Item, N>> = true;

/// References to the members of a struct.
template <class T, class Any = AnyMember>
auto references_into(T& whole) {
  static_assert(
      !requires { T{Any(), Any(), Any(), Any(), Any()}; },
      "a struct of tensors may have four members; use a tuple or a TensorMap for more");
  if constexpr (requires { T{Any(), Any(), Any(), Any()}; }) {
    auto& [a, b, c, d] = whole;
    return std::tie(a, b, c, d);
  } else if constexpr (requires { T{Any(), Any(), Any()}; }) {
    auto& [a, b, c] = whole;
    return std::tie(a, b, c);
  } else if constexpr (requires { T{Any(), Any()}; }) {
    auto& [a, b] = whole;
    return std::tie(a, b);
  } else {
    auto& [a] = whole;
    return std::tie(a);
  }
}

/// What a tree may hold. A number has no derivative to stand in its place.
enum class Leaf : std::uint8_t { tensor, or_shared };

/// `tree` with `change(x)` in the place of each tensor, in order.
template <Leaf Allowed, class T, class Change>
auto map_tensors(const T& tree, Change& change) {
  const auto map = [&](const auto& item) { return map_tensors<Allowed>(item, change); };
  if constexpr (std::is_base_of_v<Tensor, T>) {
    return Tensor(change(tree));
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, std::string> || Module<T>) {
    static_assert(Allowed == Leaf::or_shared,
                  "only tensors have derivatives, and a module must be an argument by itself");
    return tree;
  } else if constexpr (is_instance<T, std::vector>) {
    std::vector<decltype(map(tree[0]))> items;
    items.reserve(tree.size());
    for (const auto& item : tree) items.push_back(map(item));
    return items;
  } else if constexpr (is_instance<T, std::map>) {
    std::map<typename T::key_type, decltype(map(tree.begin()->second))> items;
    for (const auto& [key, item] : tree) items.emplace(key, map(item));
    return items;
  } else if constexpr (is_instance<T, std::optional>) {
    return tree ? std::optional(map(*tree)) : std::nullopt;
  } else if constexpr (is_instance<T, std::pair>) {
    return std::pair{map(tree.first), map(tree.second)};
  } else if constexpr (is_array<T>) {
    return std::apply([&](const auto&... item) { return std::array{map(item)...}; }, tree);
  } else if constexpr (is_instance<T, std::tuple>) {
    return std::apply(
        [&](const auto&... item) { return std::tuple<decltype(map(item))...>{map(item)...}; },
        tree);
  } else {
    static_assert(std::is_aggregate_v<T>,
                  "Spool cannot look into this type for tensors; let the function capture it");
    T copy = tree;
    std::apply([&](auto&... member) { ((member = map(member)), ...); }, references_into(copy));
    return copy;
  }
}

template <Leaf Allowed = Leaf::or_shared, class T>
std::vector<Tensor> tensors_in(const T& tree) {
  std::vector<Tensor> tensors;
  const auto add = [&](const Tensor& x) { return tensors.emplace_back(x); };
  map_tensors<Allowed>(tree, add);
  return tensors;
}

/// A tree like `model`, of the first tensors of `rest`, which it leaves out from then on.
template <Leaf Allowed = Leaf::or_shared, class T>
auto tree_like(const T& model, std::span<const Tensor>& rest) {
  const auto take = [&](const Tensor& /*x*/) {
    return std::exchange(rest, rest.subspan(1)).front();
  };
  return map_tensors<Allowed>(model, take);
}

using TensorFunction = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

}  // namespace spool::detail

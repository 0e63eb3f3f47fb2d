#pragma once

#include <array>
#include <bit>
#include <tuple>
#include <vector>

#include "spool/core/hash.h"
#include "spool/core/tensor/tensor.h"

namespace spool::detail {

/// The tensors within a replayed body's arguments or its result, and a hash of the rest.
struct Leaves {
  std::vector<const Tensor*> tensors;
  std::uint64_t rest = 1;  // numbers, and the lengths of vectors
  bool are_all = true;     // false if there was something that `add` cannot look into

  template <class T>
  void add(const T& value);
};

struct AnyMember {
  template <class T>
  operator T() const;
};

template <class T>
concept TupleLike = std::is_same_v<T, std::tuple<>> || requires(const T& value) {
  std::tuple_size<T>::value;
  std::get<0>(value);
};

/// A struct of two tensors, such as an `LstmState`.
template <class T>
concept TensorPair = std::is_aggregate_v<T> && requires { T{Tensor(), Tensor()}; } &&
                     !requires { T{Tensor(), Tensor(), AnyMember()}; };

template <class T>
inline constexpr bool is_sequence = false;
template <class Item>
inline constexpr bool is_sequence<std::vector<Item>> = true;

template <class T>
void Leaves::add(const T& value) {
  if constexpr (std::is_base_of_v<Tensor, T>) {
    tensors.push_back(&value);
  } else if constexpr (std::is_floating_point_v<T>) {
    add(std::bit_cast<std::uint64_t>(static_cast<double>(value)));
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    rest = mix(rest, static_cast<std::uint64_t>(value));
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... items) { (add(items), ...); }, value);
  } else if constexpr (is_sequence<T>) {
    add(value.size());
    for (const typename T::value_type& item : value) add(item);
  } else if constexpr (TensorPair<T>) {
    const auto& [first, second] = value;
    add(first);
    add(second);
  } else {
    are_all = false;
  }
}

}  // namespace spool::detail

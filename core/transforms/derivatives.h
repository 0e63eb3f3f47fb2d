#pragma once

// Derivatives of functions. Each of these calls `f` once, before it returns, and `f` may use any
// layers, modules and tensors on the tape. They nest in any order and to any depth, also with
// `vmap`. An open tape records them; they need none, leave no gradient in any parameter, and do
// not change the mode.
//
// What `f` is differentiated by is a tensor; or a vector, array, tuple, map or small struct of
// tensors; or a module or `Parameters`. Those two stand for the parameters that are not frozen, and
// their gradient is a `TensorMap` by name. `f` may take them as arguments or capture them.

#include <optional>

#include "spool/core/train/with_weights.h"
#include "spool/core/transforms/trees.h"

namespace spool {
namespace detail {

/// The tensors that a function is differentiated by.
struct Point {
  std::vector<Tensor> tensors;
  std::vector<bool> is_captured;  // a parameter that the function reaches through its module
};

// Each gives the function's outputs, and then the derivatives.

std::vector<Tensor> value_and_gradients(std::string_view name, const TensorFunction& function,
                                        const Point& point);
std::vector<Tensor> pull_back_at(const TensorFunction& function, const Point& point,
                                 std::span<const Tensor> dy);
std::vector<Tensor> push_forward_at(const TensorFunction& function, const Point& point,
                                    std::span<const Tensor> dx);
std::vector<Tensor> jacobians_at(const TensorFunction& function, const Point& point);

void check_same_names(const TensorMap& models, const TensorMap& vectors, std::string_view name);

/// Whether it stands for parameters that a function reaches by itself.
template <class X>
inline constexpr bool has_parameters =
    Module<std::remove_const_t<X>> || std::is_same_v<const X, const Parameters>;

/// The tree of tensors that `x` stands for.
template <class X>
auto variables_of(X& x) {
  if constexpr (has_parameters<X>) {
    return weights_of(x);
  } else {
    return x;
  }
}

/// A function of some trees and modules, as a function of a list of tensors.
template <class Function, class... Xs>
class Differentiated {
 public:
  explicit Differentiated(Function& f, Xs&... xs)
      : f_(f), xs_(xs...), variables_(variables_of(xs)...) {
    std::apply([&](const auto&... trees) { (add(trees, has_parameters<Xs>), ...); }, variables_);
  }

  const Point& point() const { return point_; }
  const auto& variables() const { return variables_; }
  TensorFunction function() {
    return [this](std::span<const Tensor> rest) {
      return tensors_in(y_.emplace(call(f_, xs_, variables_, rest)));
    };
  }

  /// These take the first tensors of `rest`, in the form of the result or of the variables.
  auto like_result(std::span<const Tensor>& rest) const {
    return tree_like(*y_, rest);  // NOLINT(bugprone-unchecked-optional-access): `f` has run
  }
  auto like_variables(std::span<const Tensor>& rest) const { return tree_like(variables_, rest); }

 private:
  using Variables = std::tuple<decltype(variables_of(std::declval<Xs&>()))...>;

  template <class Tree>
  void add(const Tree& tree, bool is_captured) {
    for (Tensor& x : tensors_in<Leaf::tensor>(tree)) point_.tensors.push_back(std::move(x));
    point_.is_captured.resize(point_.tensors.size(), is_captured);
  }

  /// A tuple of what `f` gets for one argument, which is nothing for a module that it captures.
  template <bool Captures, class X, class Tree>
  static auto argument(X& x, Tree& fresh) {
    if constexpr (!has_parameters<X>) {
      return std::tie(fresh);
    } else if constexpr (Captures) {
      return std::tuple();
    } else {
      return std::tie(x);
    }
  }

  template <class... Arguments>
  static constexpr bool takes(const std::tuple<Arguments...>* /*arguments*/) {
    return std::is_invocable_v<Function&, Arguments...>;
  }

  static auto call(Function& f, const std::tuple<Xs&...>& xs, const Variables& variables,
                   std::span<const Tensor> rest) {
    auto fresh = tree_like(variables, rest);
    return [&]<std::size_t... N>(std::index_sequence<N...>) {
      auto all = std::tuple_cat(argument<false>(std::get<N>(xs), std::get<N>(fresh))...);
      if constexpr (takes(static_cast<decltype(all)*>(nullptr))) {
        return std::apply(f, all);
      } else if constexpr ((has_parameters<Xs> || ...)) {
        return std::apply(f,
                          std::tuple_cat(argument<true>(std::get<N>(xs), std::get<N>(fresh))...));
      } else {
        return std::apply(f, std::get<N>(fresh)...);
      }
    }(std::index_sequence_for<Xs...>());
  }

  Function& f_;
  std::tuple<Xs&...> xs_;
  Variables variables_;
  Point point_;
  std::optional<decltype(call(f_, xs_, variables_, {}))> y_;
};

template <class Function, class... Xs>
auto differentiate(std::string_view name, Function& f, Xs&... xs) {
  Differentiated differentiated(f, xs...);
  const std::vector<Tensor> all =
      value_and_gradients(name, differentiated.function(), differentiated.point());
  std::span<const Tensor> rest = all;
  auto y = differentiated.like_result(rest);
  return std::pair(std::move(y), differentiated.like_variables(rest));
}

}  // namespace detail

/// The gradient of `f`, which returns one number, by `x`. With several arguments it is a tuple of
/// the gradients by each.
///
///     Tensor g = grad([](const Tensor& x) { return sum(x * x); }, x);
///     TensorMap by_weights = grad([&] { return mse_loss(net(x), y); }, net);
template <class Function, class X, class... More>
auto grad(Function&& f, X&& x, More&&... more) {
  auto gradients = detail::differentiate("grad", f, x, more...).second;
  if constexpr (sizeof...(More) == 0) {
    return std::get<0>(std::move(gradients));
  } else {
    return gradients;
  }
}

/// A tuple of what `f` returns, and then its gradient by each argument. `f` may return several
/// tensors, of which the first is differentiated.
template <class Function, class... Xs>
auto value_and_grad(Function&& f, Xs&&... xs) {
  auto [y, gradients] = detail::differentiate("value_and_grad", f, xs...);
  return std::tuple_cat(std::tuple<decltype(y)>(std::move(y)), std::move(gradients));
}

/// Reverse mode: the pair of y = f(x), and the gradient by `x` if `dy` is that of y. If `x` is a
/// tuple, `f` may take its items one by one.
template <class Function, class X, class Dy>
auto vjp(Function&& f, X&& x, const Dy& dy) {
  detail::Differentiated differentiated(f, x);
  const std::vector<Tensor> all = detail::pull_back_at(
      differentiated.function(), differentiated.point(), detail::tensors_in(dy));
  std::span<const Tensor> rest = all;
  auto y = differentiated.like_result(rest);
  if constexpr (std::is_same_v<decltype(y), TensorMap>) detail::check_same_names(y, dy, "vjp: dy");
  return std::pair(std::move(y), std::get<0>(differentiated.like_variables(rest)));
}

/// Forward mode: the pair of y = f(x), and how y changes as `x` moves along `v`. If `x` is a tuple,
/// `f` may take its items one by one.
template <class Function, class X, class V>
auto jvp(Function&& f, X&& x, const V& v) {
  detail::Differentiated differentiated(f, x);
  if constexpr (std::is_same_v<decltype(differentiated.variables()), const std::tuple<TensorMap>&>)
    detail::check_same_names(std::get<0>(differentiated.variables()), v, "jvp: v");
  const std::vector<Tensor> all = detail::push_forward_at(
      differentiated.function(), differentiated.point(), detail::tensors_in(v));
  std::span<const Tensor> rest = all;
  auto y = differentiated.like_result(rest);
  auto dy = detail::tree_like<detail::Leaf::tensor>(y, rest);
  return std::pair(std::move(y), std::move(dy));
}

/// The Hessian of `f`, which returns one number, times `v`.
template <class Function, class X, class V>
auto hvp(Function&& f, X&& x, const V& v) {
  return spool::jvp([&](auto& point) { return spool::grad(f, point); }, x, v).second;
}

/// The derivative of each element of the tensor f(x) by each of `x`: it has the shape of f(x), and
/// then that of `x`. For several tensors or a module there is one such block for each tensor.
template <class Function, class X>
auto jacobian(Function&& f, X&& x) {
  detail::Differentiated differentiated(f, x);
  const std::vector<Tensor> all =
      detail::jacobians_at(differentiated.function(), differentiated.point());
  std::span<const Tensor> rest = std::span(all).subspan(1);
  return std::get<0>(differentiated.like_variables(rest));
}

/// The second derivatives of `f`, which returns one number. It has the shape of `x` twice.
template <class Function>
Tensor hessian(Function&& f, const Tensor& x) {
  return spool::jacobian([&](const Tensor& point) { return spool::grad(f, point); }, x);
}

}  // namespace spool

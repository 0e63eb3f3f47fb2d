#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "spool/core/replay/leaves.h"

namespace spool::detail {

/// One call of a `Replay`, which holds the arguments and the result.
class Invocation {
 public:
  virtual ~Invocation() = default;
  virtual Leaves arguments() const = 0;
  virtual void run_body() = 0;

  // The rest is for a replay that skips its body.

  virtual Leaves result() = 0;
  /// Null if the result cannot be copied.
  virtual std::shared_ptr<void> copy_result() const = 0;
  /// From what `copy_result` gave.
  virtual void set_result(const void* copy) = 0;
  virtual Leaves leaves_of_copy(void* copy) const = 0;
};

template <class Result, class... Arguments>
class InvocationOf final : public Invocation {
 public:
  using Body = std::function<Result(Arguments...)>;
  using Value = std::conditional_t<std::is_void_v<Result>, int, std::decay_t<Result>>;

  explicit InvocationOf(const Body& body, const std::decay_t<Arguments>&... arguments)
      : body_(body), arguments_(arguments...) {}

  Leaves arguments() const override { return leaves_of(arguments_); }
  void run_body() override {
    std::apply([&](const auto&... given) { call(pass<Arguments>(given)...); }, arguments_);
  }
  Leaves result() override { return leaves_of(value); }
  std::shared_ptr<void> copy_result() const override {
    if constexpr (std::is_copy_constructible_v<Value>) return std::make_shared<Held>(value);
    return nullptr;
  }
  void set_result([[maybe_unused]] const void* copy) override {
    if constexpr (std::is_copy_constructible_v<Value>) {
      if (const Held& held = *static_cast<const Held*>(copy)) value.emplace(*held);
    }
  }
  Leaves leaves_of_copy(void* copy) const override { return leaves_of(*static_cast<Held*>(copy)); }

  std::optional<Value> value;

 private:
  using Held = std::optional<Value>;

  /// A body that takes an argument by value, or moves from it, gets a copy.
  template <class Taken, class Given>
  static decltype(auto) pass(const Given& given) {
    if constexpr (std::is_lvalue_reference_v<Taken>) {
      return given;
    } else {
      return Given(given);
    }
  }

  template <class... Passed>
  void call(Passed&&... passed) {
    if constexpr (std::is_void_v<Result>) {
      body_(std::forward<Passed>(passed)...);
      value = 0;
    } else {
      value.emplace(body_(std::forward<Passed>(passed)...));
    }
  }

  static Leaves leaves_of(const Held& held) { return held ? leaves_of(*held) : Leaves(); }
  template <class T>
  static Leaves leaves_of(const T& whole) {
    Leaves leaves;
    leaves.add(whole);
    return leaves;
  }

  const Body& body_;
  std::tuple<const std::decay_t<Arguments>&...> arguments_;
};

}  // namespace spool::detail

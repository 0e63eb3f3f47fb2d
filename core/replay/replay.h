#pragma once

#include <functional>
#include <memory>
#include <tuple>

#include "spool/core/tensor/tensor.h"

namespace spool {

enum class ReplayMode : std::uint8_t {
  on,
  check,  ///< records the body at every call, so that no change in it goes unseen
  off,    ///< just calls the body
};

struct ReplayOptions {
  ReplayMode mode = ReplayMode::on;  ///< the variable SPOOL_REPLAY overrides it, by these names
  int max_plans = 64;                ///< beyond that, the one unused for longest is dropped
};

struct ReplayStatistics {
  std::int64_t runs = 0;        ///< of any plan
  std::int64_t recordings = 0;  ///< checks included
  std::int64_t plans = 0;       ///< made so far

  // Of the plan that ran last:
  std::int64_t recorded_calls = 0;
  std::int64_t planned_calls = 0;  ///< a call that threads share counts once
  std::int64_t live_bytes = 0;     ///< the most that the body's tensors come to without replay
  std::int64_t planned_bytes = 0;  ///< its block and its results
  double planning_seconds = 0;     ///< recording included
};

namespace detail {

/// All of `Replay` that does not depend on the body's type.
class Replayer {
 public:
  using Body = std::function<std::vector<Tensor>(std::span<const Tensor>)>;

  Replayer(Body body, const ReplayOptions& options);
  Replayer(Replayer&& other) noexcept;
  Replayer& operator=(Replayer&& other) noexcept;
  ~Replayer();

  std::vector<Tensor> run(std::span<const Tensor> arguments);
  const ReplayStatistics& statistics() const;
  std::string describe_last_plan() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };

template <class T>
concept TensorStruct =
    std::is_aggregate_v<T> && !TupleLike<T> && requires { T{Tensor(), Tensor()}; };

/// The members of a struct of two tensors, such as an `LstmState`.
template <class T>
auto members_of(T& pair) {
  auto& [first, second] = pair;
  return std::tie(first, second);
}

/// Appends the tensors in `value`. A vector's size goes first, as the shape of one without data.
template <class T>
void pack(const T& value, std::vector<Tensor>& tensors) {
  if constexpr (std::is_base_of_v<Tensor, T>) {
    tensors.push_back(value);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](const auto&... items) { (pack(items, tensors), ...); }, value);
  } else if constexpr (TensorStruct<T>) {
    pack(members_of(value), tensors);
  } else {
    static_assert(
        std::is_same_v<T, std::vector<Tensor>>,
        "replay takes and returns tensors, vectors, arrays and tuples of them, and structs of two");
    describe(tensors.emplace_back(), {std::ssize(value)}, {0}, DType::u8);
    tensors.insert(tensors.end(), value.begin(), value.end());
  }
}

template <class T>
void unpack(T& value, const Tensor*& next) {
  if constexpr (std::is_same_v<T, Tensor>) {
    value = *next++;
  } else if constexpr (TupleLike<T>) {
    std::apply([&](auto&... items) { (unpack(items, next), ...); }, value);
  } else if constexpr (TensorStruct<T>) {
    auto members = members_of(value);
    unpack(members, next);
  } else {
    value.resize(next++->count());
    for (Tensor& item : value) item = *next++;
  }
}

template <class T>
T unpacked(std::span<const Tensor> tensors) {
  T value{};
  const Tensor* next = tensors.data();
  unpack(value, next);
  return value;
}

}  // namespace detail

template <class Signature>
class Replay;

/// A function of tensors that records its body's backend calls, plans them, and from then on runs
/// the plan. The body may depend only on its arguments and on tensors that are updated in place.
/// One thread at a time may call it.
template <class Result, class... Arguments>
class Replay<Result(Arguments...)> {
 public:
  explicit Replay(std::function<Result(Arguments...)> body, const ReplayOptions& options = {})
      : replayer_(
            [body = std::move(body)](std::span<const Tensor> given) {
              auto arguments = detail::unpacked<std::tuple<std::decay_t<Arguments>...>>(given);
              std::vector<Tensor> results;
              if constexpr (std::is_void_v<Result>) {
                std::apply(body, std::move(arguments));
              } else {
                detail::pack(std::apply(body, std::move(arguments)), results);
              }
              return results;
            },
            options) {}

  Result operator()(const std::decay_t<Arguments>&... arguments) {
    std::vector<Tensor> given;
    (detail::pack(arguments, given), ...);
    const std::vector<Tensor> results = replayer_.run(given);
    if constexpr (!std::is_void_v<Result>) return detail::unpacked<Result>(results);
  }

  const ReplayStatistics& statistics() const { return replayer_.statistics(); }
  /// The plan that ran last, with a line for each call.
  std::string describe_last_plan() const { return replayer_.describe_last_plan(); }

 private:
  detail::Replayer replayer_;
};

template <class Result, class... Arguments>
Replay(std::function<Result(Arguments...)>, const ReplayOptions&) -> Replay<Result(Arguments...)>;

///     auto step = replay([&](const Tensor& x, const Tensor& label) { ...; return loss; });
template <class Body>
auto replay(Body body, const ReplayOptions& options = {}) {
  return Replay(std::function(std::move(body)), options);
}

}  // namespace spool

#pragma once

#include <cstdint>
#include <type_traits>

namespace spool {

/// A number that remembers whether it was written as an integer.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <class T>
    requires std::is_arithmetic_v<T>
  constexpr Scalar(T number)
      : real_(static_cast<double>(number)), is_integer_(std::is_integral_v<T>) {
    if constexpr (std::is_integral_v<T>) integer_ = static_cast<std::int64_t>(number);
  }

  /// Whether it was written as an integer or a bool.
  constexpr bool is_integer() const { return is_integer_; }
  /// The number as a double, in either case.
  constexpr double real() const { return real_; }
  /// 0 unless `is_integer()`.
  constexpr std::int64_t integer() const { return integer_; }

 private:
  double real_ = 0;
  std::int64_t integer_ = 0;
  bool is_integer_ = true;
};

}  // namespace spool

#pragma once

#include <utility>

namespace spool::detail {

/// Gives a variable another value until the end of a scope.
template <class T>
class Swapped {
 public:
  Swapped(T& variable, T value) : variable_(variable), before_(std::exchange(variable, value)) {}
  ~Swapped() { variable_ = before_; }
  Swapped(const Swapped&) = delete;
  Swapped& operator=(const Swapped&) = delete;

 private:
  T& variable_;
  T before_;
};

}  // namespace spool::detail

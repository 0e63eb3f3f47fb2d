#pragma once

#include <utility>

namespace spool::detail {

/// One entry in a thread's stack of settings, of which the innermost holds. Entries may end in any
/// order, as when a scope that is owned by a pointer is replaced by a new one.
template <class T>
class Scope {
 public:
  Scope(Scope*& innermost, T setting)
      : value(setting), innermost_(innermost), outer_(std::exchange(innermost, this)) {}
  ~Scope() {
    Scope** link = &innermost_;
    while (*link != this) link = &(*link)->outer_;
    *link = outer_;
  }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  const Scope* outer() const { return outer_; }

  const T value;

 private:
  Scope*& innermost_;
  Scope* outer_;
};

}  // namespace spool::detail

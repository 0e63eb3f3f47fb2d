#pragma once

namespace spool::detail {

/// Calls a function at the end of a scope.
template <class Function>
class AtExit {
 public:
  explicit AtExit(Function function) : function_(function) {}
  ~AtExit() { function_(); }
  AtExit(const AtExit&) = delete;
  AtExit& operator=(const AtExit&) = delete;

 private:
  Function function_;
};

}  // namespace spool::detail

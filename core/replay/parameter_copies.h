#pragma once

#include <deque>
#include <vector>

#include "spool/core/replay/buffer_names.h"
#include "spool/core/tape/contents.h"

namespace spool::detail {

/// The states of the parameters as a replayed body sees and changes them. The parameters' own
/// change only once the plan has run, so a body that throws leaves them as they were.
///
/// A fault in the data stops a plan half way, and the parameters must then be as they were at that
/// point of the body. So the copies are noted wherever they have changed before a call that may
/// fail. Each such note is a moment, and moment 0 is the start.
class ParameterCopies {
 public:
  struct State {
    Tensor grad;
    Tensor grad_rows;
    Tensor grad_is_real;
    bool is_frozen;
  };

  struct Moment {
    std::size_t first_call;
    std::vector<State> states;  // of the parameters that had been met by then
  };

  struct Copy {
    StorageRef parameter;
    bool was_frozen = false;
    ParameterState state;
  };

  explicit ParameterCopies(BufferNames& names) : names_(names) {}

  /// Null for a parameter that the body has made.
  ParameterState* state_for(const Tensor& parameter);
  /// For a parameter that has this name.
  bool is_frozen(const Tensor& parameter, BufferName buffer);

  /// Call number `call`, or one soon after it, may fail.
  void before_possible_fault(std::size_t call) {
    if (may_have_changed_) note_moment(call);
  }
  /// From moment 1 on.
  std::span<const Moment> moments() const { return moments_; }

  /// Gives the parameters the states of the body's end, or of a moment.
  void commit();
  void commit(int moment);
  void clear() noexcept;

  std::size_t size() const { return count_; }
  const Copy& operator[](std::size_t n) const { return copies_[n]; }

 private:
  Copy& copy_of(const Tensor& parameter, BufferName buffer);
  void note_moment(std::size_t call);

  BufferNames& names_;
  std::deque<Copy> copies_;  // the first `count_` are in use
  std::size_t count_ = 0;
  std::vector<Copy*> by_buffer_;  // at minus the name
  bool may_have_changed_ = false;
  std::vector<Moment> moments_;
};

}  // namespace spool::detail

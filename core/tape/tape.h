#pragma once

#include <memory>

#include "spool/core/backend/operand.h"
#include "spool/core/scope.h"

namespace spool {

class Tape;

namespace detail {
class TapeContents;
TapeContents& contents_of(Tape& tape);
}  // namespace detail

/// While it lives, it records the layers that are called on this thread on parameters, on watched
/// tensors, and on results of those. Tapes nest, and only the innermost records: to any other
/// tape, earlier or later, its results are constants.
class Tape {
 public:
  [[nodiscard]] Tape();
  ~Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;

  /// Makes `tensor` differentiable from here on, and keeps its gradient for `grad`.
  void watch(Tensor& tensor);

  /// Adds the gradient of `loss`, which has one element, to each parameter's. This consumes the
  /// tape: it records nothing more, and no longer sets training mode. If it throws, no parameter's
  /// gradient has changed.
  void backward(const Tensor& loss);
  /// The same for any tensors, given the gradient of each.
  void backward(List<Tensor> outputs, List<Tensor> gradients);

  /// After `backward`, the gradient of a watched tensor: zeros if none reached it.
  Tensor grad(const Tensor& watched) const;

 private:
  friend detail::TapeContents& detail::contents_of(Tape& tape);

  std::unique_ptr<detail::TapeContents> contents_;
  detail::Scope<detail::TapeContents*> scope_;
  bool has_gradients_ = false;
};

/// While it lives, nothing is recorded on this thread, unless a new tape is opened. The mode stays.
class PauseRecording {
 public:
  [[nodiscard]] PauseRecording();

 private:
  detail::Scope<detail::TapeContents*> scope_;
};

}  // namespace spool

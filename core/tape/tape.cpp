#include "spool/core/tape/tape.h"

#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tensor/create.h"

namespace spool {
namespace {

using detail::Recording;
using detail::thread_state;

/// The last tape's arena, so that the next one asks the system for no memory.
thread_local std::unique_ptr<Recording> spare_recording;

}  // namespace

Tape::Tape()
    : recording_(spare_recording ? std::move(spare_recording) : std::make_unique<Recording>()),
      scope_(thread_state.recording, recording_.get()) {
  recording_->open();
  ++thread_state.open_tapes;
}

Tape::~Tape() {
  --thread_state.open_tapes;

  recording_->clear();
  spare_recording = std::move(recording_);
}

Recording& detail::recording_of(Tape& tape) { return *tape.recording_; }

void Tape::watch(Tensor& tensor) {
  if (detail::fields(tensor).is_parameter)
    fail("watch: a parameter needs no watching; its gradient is its grad()");
  // A handle can be on one tape only.
  for (const detail::Scope<Recording*>* open = thread_state.recording; open != nullptr;
       open = open->outer()) {
    if (open == &scope_ || open->value == nullptr || !open->value->follows(tensor)) continue;
    fail("watch: another open tape follows this tensor; watch detach(x) instead");
  }
  recording_->watch(tensor);
}

void Tape::backward(const Tensor& loss) {
  if (loss.count() != 1)
    fail("backward: the loss must have one element, not the shape {}", loss.shape());
  backward({loss}, {ones(loss.shape(), options_of(loss))});
}

void Tape::backward(List<Tensor> outputs, List<Tensor> gradients) {
  recording_->backward(outputs, gradients);
  recording_->accumulate_into_parameters();
  has_gradients_ = true;
}

Tensor Tape::grad(const Tensor& watched) const {
  const detail::Slot* slot = recording_->find(watched);
  if (slot == nullptr || !slot->is_watched) {
    fail("grad: this tape does not watch the tensor {}; a parameter has its own grad()",
         watched.shape());
  }
  if (!has_gradients_) fail("grad: no backward pass has finished on this tape");
  if (slot->grad == nullptr) return zeros(watched.shape(), options_of(watched));
  // One that was passed on from elsewhere may be another tensor's gradient too.
  return slot->grad->is_owned ? slot->grad->tensor : slot->grad->tensor.clone();
}

PauseRecording::PauseRecording() : scope_(thread_state.recording, nullptr) {}

}  // namespace spool

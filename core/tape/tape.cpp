#include "spool/core/tape/tape.h"

#include "spool/core/runtime/create.h"
#include "spool/core/runtime/thread_state.h"
#include "spool/core/tape/contents.h"

namespace spool {
namespace {

using detail::Observer;
using detail::TapeContents;
using detail::thread_state;

/// The last tape's arena, so that the next one asks the system for no memory.
thread_local std::unique_ptr<TapeContents> spare_contents;

}  // namespace

Tape::Tape()
    : contents_(spare_contents ? std::move(spare_contents) : std::make_unique<TapeContents>()),
      scope_(thread_state.tape, contents_.get()) {
  contents_->open();
  ++thread_state.training_tapes;
}

Tape::~Tape() {
  if (!has_gradients_) --thread_state.training_tapes;

  contents_->clear();
  spare_contents = std::move(contents_);
}

TapeContents& detail::contents_of(Tape& tape) {
  for (Observer* observer = Observer::first(); observer != nullptr; observer = observer->next())
    observer->before_opening(*tape.contents_);
  return *tape.contents_;
}

void Tape::watch(Tensor& tensor) {
  if (detail::fields(tensor).is_parameter)
    fail("watch: a parameter needs no watching; its gradient is its grad()");
  // A handle can be on one tape only.
  for (const detail::Scope<TapeContents*>* open = thread_state.tape; open != nullptr;
       open = open->outer()) {
    if (open == &scope_ || open->value == nullptr || !open->value->follows(tensor)) continue;
    fail("watch: another open tape follows this tensor; watch detach(x) instead");
  }
  for (Observer* observer = Observer::first(); observer != nullptr; observer = observer->next())
    observer->before_watching(*contents_, tensor);
  contents_->watch(tensor);
}

void Tape::backward(const Tensor& loss) {
  if (loss.count() != 1)
    fail("backward: the loss must have one element, not the shape {}", loss.shape());
  backward({loss}, {ones(loss.shape(), options_of(loss))});
}

void Tape::backward(List<Tensor> outputs, List<Tensor> gradients) {
  contents_->allows_rows = contents_->listener == nullptr;
  Observer* observer = Observer::first();
  while (observer != nullptr && !observer->take_backward(*contents_, outputs, gradients))
    observer = observer->next();
  if (observer == nullptr) contents_->backward(outputs, gradients);
  contents_->accumulate_into_parameters();
  has_gradients_ = true;
  --thread_state.training_tapes;
}

Tensor Tape::grad(const Tensor& watched) const {
  const detail::Slot* slot = contents_->find(watched);
  if (slot == nullptr || !slot->is_watched) {
    fail("grad: this tape does not watch the tensor {}; a parameter has its own grad()",
         watched.shape());
  }
  if (!has_gradients_) fail("grad: no backward pass has finished on this tape");
  if (slot->grad == nullptr) return zeros(watched.shape(), options_of(watched));
  if (slot->grad->tensor.dtype() != watched.dtype())
    return detail::rounded_like(slot->grad->tensor, watched);
  // One that was passed on from elsewhere may be another tensor's gradient too.
  return slot->grad->is_owned ? slot->grad->tensor : slot->grad->tensor.clone();
}

PauseRecording::PauseRecording() : scope_(thread_state.tape, nullptr) {}

}  // namespace spool

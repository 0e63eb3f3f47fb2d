#include "spool/core/replay/parameter_copies.h"

namespace spool::detail {
namespace {

template <class A, class B>
bool are_alike(const A& a, const B& b) {
  return a.is_frozen == b.is_frozen && shares_storage(a.grad, b.grad) &&
         shares_storage(a.grad_rows, b.grad_rows) && shares_storage(a.grad_is_real, b.grad_is_real);
}

// What has not changed is not written, since other threads may be reading it.
template <class Source>
void update(ParameterState& state, const Source& source) {
  if (state.is_frozen != source.is_frozen) state.is_frozen = source.is_frozen;
  if (!shares_storage(state.grad, source.grad)) state.grad = source.grad;
  if (!shares_storage(state.grad_rows, source.grad_rows)) state.grad_rows = source.grad_rows;
  if (!shares_storage(state.grad_is_real, source.grad_is_real))
    state.grad_is_real = source.grad_is_real;
}

}  // namespace

ParameterCopies::Copy& ParameterCopies::copy_of(const Tensor& parameter, BufferName buffer) {
  if (std::ssize(by_buffer_) <= -buffer) by_buffer_.resize(1 - buffer);
  Copy*& copy = by_buffer_[-buffer];
  if (copy != nullptr) return *copy;

  const StorageRef& storage = fields(parameter).storage;
  if (count_ == copies_.size()) copies_.emplace_back();
  copy = &copies_[count_++];
  copy->parameter = storage;
  copy->was_frozen = storage->parameter->is_frozen;
  update(copy->state, *storage->parameter);
  return *copy;
}

ParameterState* ParameterCopies::state_for(const Tensor& parameter) {
  const BufferName buffer = names_.place_of(parameter).buffer;
  if (buffer > 0) return nullptr;
  may_have_changed_ = true;
  return &copy_of(parameter, buffer).state;
}

bool ParameterCopies::is_frozen(const Tensor& parameter, BufferName buffer) {
  return buffer > 0 ? fields(parameter).storage->parameter->is_frozen
                    : copy_of(parameter, buffer).state.is_frozen;
}

void ParameterCopies::note_moment(std::size_t call) {
  may_have_changed_ = false;
  const std::size_t noted = moments_.empty() ? 0 : moments_.back().states.size();
  bool has_changed = false;
  for (std::size_t n = 0; n < count_ && !has_changed; ++n) {
    const Copy& copy = copies_[n];
    has_changed = n < noted ? !are_alike(copy.state, moments_.back().states[n])
                            : !are_alike(copy.state, *copy.parameter->parameter);
  }
  if (!has_changed) return;
  Moment& moment = moments_.emplace_back(Moment{call, {}});
  for (std::size_t n = 0; n < count_; ++n) {
    const ParameterState& state = copies_[n].state;
    moment.states.push_back({state.grad, state.grad_rows, state.grad_is_real, state.is_frozen});
  }
}

void ParameterCopies::commit() {
  for (std::size_t n = 0; n < count_; ++n)
    update(*copies_[n].parameter->parameter, copies_[n].state);
}

void ParameterCopies::commit(int moment) {
  if (moment == 0) return;
  const std::vector<State>& states = moments_.at(moment - 1).states;
  for (std::size_t n = 0; n < states.size(); ++n)
    update(*copies_[n].parameter->parameter, states[n]);
}

void ParameterCopies::clear() noexcept {
  for (; count_ > 0; --count_) {
    Copy& copy = copies_[count_ - 1];
    copy.parameter = {};
    leave_undefined(copy.state.grad);
    leave_undefined(copy.state.grad_rows);
    leave_undefined(copy.state.grad_is_real);
  }
  by_buffer_.clear();
  moments_.clear();
  may_have_changed_ = false;
}

}  // namespace spool::detail

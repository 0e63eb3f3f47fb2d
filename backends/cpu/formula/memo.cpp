#include "spool/backends/cpu/formula/memo.h"

namespace spool::detail::cpu {

void Memo::keep(const FormulaCall& call, const Recipe& recipe, const Frame& frame) {
  serial_ = 0;
  along_ = call.along;
  denormals_ = denormals_of(call);
  aliased_ = outputs_alias(call, frame.cursors);
  shape_ = call.shape;
  forms_.clear();
  const auto add = [&](const Tensor& tensor, Request request) {
    forms_.push_back({tensor.dtype(), request, false, tensor.shape(), tensor.strides()});
  };
  for (const Operand& input : call.inputs) {
    if (const Tensor* tensor = input.tensor()) {
      add(*tensor, tensor->has_data() ? Request::write : Request::skip);
    } else {
      forms_.push_back({.dtype = dtype_of(input.number()), .is_number = true});
    }
  }
  for (const Destination& output : call.outputs)
    add(output.is_skipped() ? Tensor() : output.tensor(), output.request());

  frame_ = frame;
  steps_ = recipe.setup;
  read_in_place_.clear();
  const auto lies_in_operand = [&](int value, const Step& step) {
    return frame.registers[value].data == frame.cursors[step.cursor].data;
  };
  for (const Step& step : recipe.in_one_tile) {
    const bool is_load = step.moves && step.result >= 0;
    // An input that happened to be the output this time is no reason to drop its store.
    const bool follows_direct_write = step.moves && !is_load && !steps_.empty() &&
                                      steps_.back().result == step.arguments[0] &&
                                      steps_.back().cursor == step.cursor;
    if (is_load && lies_in_operand(step.result, step)) {
      read_in_place_.push_back({step.result, step.cursor, frame.registers[step.result].skip});
    } else if (!follows_direct_write || !lies_in_operand(step.arguments[0], step)) {
      steps_.push_back(step);
    }
  }
  serial_ = call.formula.serial();  // last, so that a memo that ran out of memory matches nothing
}

inline bool Memo::Form::fits(const Tensor& tensor, Request use) const {
  if (use != request || tensor.dtype() != dtype || tensor.rank() != shape.rank()) return false;
  for (std::ptrdiff_t axis = 0; axis < shape.rank(); ++axis) {
    if (tensor.shape().begin()[axis] != shape.begin()[axis] ||
        tensor.strides().begin()[axis] != strides.begin()[axis])
      return false;
  }
  return true;
}

inline bool Memo::bind(const FormulaCall& call) {
  if (serial_ != call.formula.serial() || along_ != call.along || shape_ != call.shape)
    return false;
  Form* form = forms_.data();
  Cursor* cursor = frame_.cursors.data();
  for (const Operand& input : call.inputs) {
    const Tensor* tensor = input.tensor();
    if (tensor == nullptr) {
      if (!form->is_number || form->dtype != dtype_of(input.number())) return false;
      cursor->data = form->number.hold(input.number());
    } else if (tensor->has_data()) {
      if (!form->fits(*tensor, Request::write)) return false;
      cursor->data = tensor->address();
    } else if (form->request != Request::skip || form->is_number) {
      return false;
    }
    ++form;
    ++cursor;
  }
  for (const Destination& output : call.outputs) {
    if (output.is_skipped() ? form->request != Request::skip
                            : !form->fits(output.tensor(), output.request()))
      return false;
    if (!output.is_skipped()) cursor->data = output.tensor().address();
    ++form;
    ++cursor;
  }
  return aliased_ == outputs_alias(call, frame_.cursors);
}

const Failure& Memo::run() {
  for (const auto& [result, cursor, skip] : read_in_place_)
    frame_.registers[result] = {frame_.cursors[cursor].data, 1, skip};
  frame_.failure.row = -1;
  for (const Step& step : steps_) step.kernel(step, frame_);
  return frame_.failure;
}

Memos::Bucket& Memos::bucket_of(const FormulaCall& call) {
  auto hash = static_cast<std::uint64_t>(call.formula.serial());
  for (const std::int64_t size : call.shape) hash = hash * 131 + size;
  return buckets_[hash % buckets_.size()];
}

Memo* Memos::find(const FormulaCall& call) {
  for (const std::unique_ptr<Memo>& memo : bucket_of(call).memos) {
    if (!memo || memo->bind(call)) return memo.get();
  }
  return nullptr;
}

Memo& Memos::place_for(const FormulaCall& call) {
  if (Memo* outdated = find(call)) return *outdated;
  Bucket& bucket = bucket_of(call);
  std::unique_ptr<Memo>& memo = bucket.memos[bucket.next++ % bucket.memos.size()];
  if (!memo) memo = std::make_unique<Memo>();
  return *memo;
}

}  // namespace spool::detail::cpu

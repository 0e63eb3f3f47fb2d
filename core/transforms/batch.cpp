#include "spool/core/transforms/batch.h"

#include <algorithm>

#include "spool/core/backend/run.h"
#include "spool/core/layer/layer.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {
namespace {

Backend& backend_of(const Twins& twins) { return Runtime::on(twins.device).backend(); }

/// All of the storage of `x`, as one row.
Tensor whole_storage(const Tensor& x) {
  Tensor all = view::strided(x, {fields(x).storage->bytes / size_of(x.dtype())}, {1});
  fields(all).offset = 0;
  return all;
}

}  // namespace

// The backend is found before the level opens, since that may start a runtime, which uses it.
BatchLevel::BatchLevel(const std::shared_ptr<Twins>& twins)
    : BatchLevel(twins, backend_of(*twins)) {}

BatchLevel::BatchLevel(std::shared_ptr<Twins> twins, Backend& outside)
    : twins_(std::move(twins)), outside_(outside), first_made_(outside.empty({}, DType::u8)) {}

const Twins::Twin* BatchLevel::twin_of(const Tensor& x) const {
  const Storage* storage = fields(x).storage.get();
  if (storage == nullptr || storage->tracking != Tracking::per_sample) return nullptr;
  const auto found = twins_->by_storage.find(storage);
  return found != twins_->by_storage.end() ? &found->second : nullptr;
}

void BatchLevel::add_twin(const Tensor& x, const Tensor& first, std::int64_t stride) {
  auto& all = twins_->by_storage;
  if (all.size() >= twins_->next_sweep) {
    std::erase_if(all, [](const auto& entry) { return entry.second.of.is_sole(); });
    twins_->next_sweep = all.size() + all.size() / 8;
  }
  const StorageRef& storage = fields(x).storage;
  storage->tracking = Tracking::per_sample;
  all.insert({storage.get(), {storage, view::of(first), stride}});
}

Tensor BatchLevel::split(const Tensor& all) {
  // Its memory is never touched, so the storage needs none.
  Tensor one = view::strided(backend_of(*twins_).empty({}, all.dtype()), all.shape().without(0),
                             all.strides().without(0));
  add_twin(one, all, all.strides()[0]);
  return one;
}

Tensor BatchLevel::joined(const Tensor& x) const {
  const Shape shape = x.shape().inserted(0, twins_->count);
  const Twins::Twin* twin = twin_of(x);
  if (twin == nullptr) return view::broadcast(x, shape);
  return view::strided(twin->first, shape, x.strides().inserted(0, twin->stride),
                       fields(x).offset / size_of(x.dtype()));
}

bool BatchLevel::is_from_outside(const Tensor& x) const {
  const Storage& storage = *fields(x).storage.get();
  const Storage& first = *fields(first_made_).storage.get();
  return storage.allocator != first.allocator || storage.serial < first.serial;
}

bool BatchLevel::is_sum(const Tensor& x) const {
  return std::ranges::any_of(sums_, [&](const Tensor& sum) { return shares_storage(sum, x); });
}

void BatchLevel::make_batched(const Tensor& x, bool keeps_values) {
  const Tensor one = whole_storage(x);
  const Tensor all = outside_.empty({twins_->count, one.count()}, x.dtype());
  const auto written = written_.find(fields(x).storage.get());
  if (written != written_.end() && written->second == fields(x).storage->serial) {
    if (keeps_values) copy(outside_, one, all);
    // A trail outside that still needs the old values saves them when it sees a write.
    if (find_transform(next()) != nullptr) copy(outside_, one, one);
  }
  add_twin(x, all, one.count());
}

void BatchLevel::transform(Backend& below, const Operation& operation, Inputs inputs,
                           Outputs outputs) {
  const bool is_draw = std::holds_alternative<operation::Draw>(operation);
  const auto reads_twin = [&](const Operand& x) {
    return x.tensor() != nullptr && is_batched(*x.tensor());
  };
  const auto writes_twin = [&](const Destination& y) {
    return !y.is_skipped() && (is_batched(y.tensor()) || is_sum(y.tensor()));
  };
  if (!is_draw && std::ranges::none_of(inputs, reads_twin) &&
      std::ranges::none_of(outputs, writes_twin)) {
    for (const Destination& y : outputs) {
      if (!y.is_skipped())
        written_[fields(y.tensor()).storage.get()] = fields(y.tensor()).storage->serial;
    }
    return issue(below, operation, inputs, outputs);
  }
  if (std::holds_alternative<operation::CopyToHost>(operation))
    inputs[0].tensor()->address();  // throws, since it has no values
  if (&below != &outside_) {
    fail("vmap runs on one runtime, here that of {}, and the function uses another, on {}",
         twins_->device, below.device());
  }

  BatchedOperands operands{twins_->count, inputs};
  std::vector<std::pair<Tensor, Tensor>> statistics;
  for (const Destination& y : outputs) {
    BatchedOperands::Item& item = operands.outputs.emplace_back();
    if (y.is_skipped()) continue;
    const Tensor& target = y.tensor();
    item = {target, false, y.request()};
    if (is_sum(target) || (is_draw && &y != outputs.data())) continue;
    item.is_batched = true;
    if (is_batched(target) || !is_from_outside(target)) {
      const bool is_read = std::ranges::any_of(inputs, [&](const Operand& x) {
        return x.tensor() != nullptr && shares_storage(*x.tensor(), target);
      });
      if (!is_batched(target))
        make_batched(target, y.request() == Request::add || !is_whole(target) || is_read);
      item.tensor = joined(target);
    } else if (running_layer() != nullptr && running_layer()->is_built_in() &&
               y.request() == Request::write && is_floating(target.dtype())) {
      item.tensor = below.empty(target.shape().inserted(0, twins_->count), target.dtype());
      statistics.emplace_back(item.tensor, target);
    } else {
      fail(
          "under vmap, each sample would write its own values into the tensor {}, which they all "
          "share; map over that tensor too, or return the values",
          target.shape());
    }
  }
  if (twins_->count == 0) return;
  // Only now, since an output that has just got its twin may be an input too.
  operands.inputs.reserve(inputs.size());
  for (const Operand& x : inputs) {
    operands.inputs.push_back(
        {x.tensor() != nullptr ? seen_outside(*x.tensor()) : Tensor(), reads_twin(x)});
  }
  issue_batched(below, operation, operands);

  // Running statistics move once, to the mean of where the samples would move them.
  static const Formula average = [](Value x) { return mean(x); };
  for (const auto& [moved, target] : statistics)
    run(below, average, {moved}, {view::unsqueeze(target, 0)}, {.along = 0});
}

void BatchLevel::take_rule(const Mark& /*start*/, Rule& rule) {
  const auto has_twin = [&](const std::vector<Tensor>& tensors) {
    return std::ranges::any_of(tensors, [&](const Tensor& x) { return is_batched(x); });
  };
  if (!has_twin(rule.inputs) && !has_twin(rule.outputs) && !has_twin(rule.constants) &&
      !has_twin(rule.stashed))
    return;

  // Each sample has its own gradient, so an output that they share needs a twin too.
  for (const Tensor& output : rule.outputs) {
    if (output.defined() && !is_batched(output)) make_batched(output, true);
  }
  Rule of_sample;
  of_sample.pull_back = std::move(rule.pull_back);
  std::vector<bool> is_mapped;
  for (const Tensor& input : rule.inputs) {
    of_sample.inputs.push_back(without_data(input));
    is_mapped.push_back(is_batched(input));
  }
  rule.pull_back = [twins = twins_, of_sample, is_mapped](std::span<const Tensor> dy,
                                                          std::span<InputGradient> dx) {
    pull_back_samples(twins, of_sample, is_mapped, dy, dx);
  };
  for (std::vector<Tensor>* tensors :
       {&rule.inputs, &rule.outputs, &rule.constants, &rule.stashed}) {
    for (Tensor& x : *tensors) x = seen_outside(x);
  }
}

void BatchLevel::pull_back_samples(const std::shared_ptr<Twins>& twins, const Rule& of_sample,
                                   const std::vector<bool>& is_mapped, std::span<const Tensor> dy,
                                   std::span<InputGradient> dx) {
  // A weight that the samples share gets one sum, and never a gradient for each of them.
  std::vector<InputGradient> of_each(dx.size());
  for (std::size_t n = 0; n < dx.size(); ++n) {
    of_each[n].is_wanted = dx[n].is_wanted;
    if (!dx[n].is_wanted || is_mapped[n]) continue;
    if (!dx[n].tensor.defined()) {
      const Tensor& x = of_sample.inputs[n];
      dx[n] = {true,
               backend_of(*twins).empty(x.shape(), dense_strides(x.shape(), x.strides()),
                                        compute_dtype(x.dtype())),
               true};
      copy(backend_of(*twins), 0, dx[n].tensor);
    }
    of_each[n].tensor = dx[n].tensor;
  }
  {
    BatchLevel level(twins);
    for (const InputGradient& sum : of_each) {
      if (sum.tensor.defined()) level.sums_.push_back(sum.tensor);
    }
    std::vector<Tensor> dy_of_each;
    dy_of_each.reserve(dy.size());
    for (const Tensor& all : dy) dy_of_each.push_back(all.defined() ? level.split(all) : all);
    of_sample.pull_back(dy_of_each, of_each);
    for (std::size_t n = 0; n < dx.size(); ++n) {
      Tensor& gradient = of_each[n].tensor;
      of_each[n].is_owned = of_each[n].is_owned && level.is_batched(gradient);
      gradient = is_mapped[n] && gradient.defined() ? level.joined(gradient) : Tensor();
    }
  }
  for (std::size_t n = 0; n < dx.size(); ++n) {
    if (!of_each[n].tensor.defined()) continue;
    if (dx[n].tensor.defined()) {
      copy(backend_of(*twins), of_each[n].tensor, {dx[n].tensor, Request::add});
    } else {
      dx[n] = of_each[n];
    }
  }
}

}  // namespace spool::detail

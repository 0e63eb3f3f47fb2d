#include "spool/backends/cuda/half_copies.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "spool/core/backend/run.h"

namespace spool::detail::cuda {
namespace {

using Copy = HalfCopies::Copy;

/// A weight's storage may since have gone to another tensor. That one has then been written, which
/// has outdated the copy.
struct KeptCopies {
  std::mutex mutex;
  std::unordered_multimap<const Storage*, std::weak_ptr<Copy>> of_weight;
  std::atomic<bool> is_used = false;
};

/// It is never destroyed, since a program's globals may use the device at exit.
KeptCopies& kept_copies() {
  static KeptCopies& all = *new KeptCopies;
  return all;
}

std::uint64_t layout_of_cast(const Call& cast, const Tensor& weight) {
  return mix(mix(cast.inputs[0].geometry->hash, cast.outputs[0].geometry->hash),
             fields(weight).offset);
}

std::shared_ptr<Copy> copy_for(Backend& backend, const Call& cast, const Tensor& weight) {
  const Storage* storage = fields(weight).storage.get();
  const std::uint64_t layout = layout_of_cast(cast, weight);
  KeptCopies& kept = kept_copies();
  const std::lock_guard guard(kept.mutex);
  for (auto [entry, end] = kept.of_weight.equal_range(storage); entry != end; ++entry) {
    std::shared_ptr<Copy> copy = entry->second.lock();
    if (copy && copy->layout == layout && copy->values.device() == backend.device()) return copy;
  }
  std::erase_if(kept.of_weight, [](const auto& entry) { return entry.second.expired(); });
  const Access& rounded = cast.outputs[0];
  auto copy = std::make_shared<Copy>();
  copy->weight = storage;
  copy->layout = layout;
  copy->values = backend.empty({rounded.shape().count()}, rounded.dtype());
  kept.of_weight.emplace(storage, copy);
  kept.is_used = true;
  return copy;
}

}  // namespace

void outdate_half_copies(List<const Tensor*> tensors) {
  KeptCopies& kept = kept_copies();
  if (!kept.is_used) return;
  const std::lock_guard guard(kept.mutex);
  for (const Tensor* tensor : tensors) {
    if (tensor == nullptr) continue;
    for (auto [entry, end] = kept.of_weight.equal_range(fields(*tensor).storage.get());
         entry != end; ++entry) {
      if (const std::shared_ptr<Copy> copy = entry->second.lock()) copy->is_fresh = false;
    }
  }
}

HalfCopies::HalfCopies(Backend& backend, const Plan& plan, std::span<const Tensor> buffers,
                       std::span<const std::size_t> places)
    : plan_(plan) {
  for (const std::size_t place : places) {
    const Call& cast = plan.calls[plan.half_copies[place].cast];
    copies_.emplace_back(place, copy_for(backend, cast, tensor_of(cast.inputs[0], buffers)));
  }
}

std::vector<Call> HalfCopies::calls() const {
  std::vector<Call> all = plan_.calls;
  int buffer = static_cast<int>(plan_.buffers.size());
  for (const auto& [place, copy] : copies_) {
    const HalfCopy& found = plan_.half_copies[place];
    const Access& temporary = plan_.calls[found.cast].outputs[0];
    const auto redirect = [&](Access& access) {
      access.buffer = buffer;
      access.offset -= temporary.bytes().begin;
    };
    for (const auto& [reader, input] : found.readers) redirect(all[reader].inputs[input]);
    all[found.update].map().formula = found.update_and_copy;
    redirect(all[found.update].outputs.emplace_back(temporary));
    all[found.cast].outputs.clear();
    ++buffer;
  }
  std::erase_if(all, [](const Call& call) { return call.is_map() && call.outputs.empty(); });
  return all;
}

void HalfCopies::append_to(std::vector<Tensor>& buffers) const {
  for (const auto& [place, copy] : copies_) buffers.push_back(copy->values);
}

bool HalfCopies::suit(std::span<const Tensor> buffers) const {
  return std::ranges::all_of(copies_, [&](const auto& entry) {
    const Call& cast = plan_.calls[plan_.half_copies[entry.first].cast];
    return fields(buffers[cast.inputs[0].buffer]).storage.get() == entry.second->weight;
  });
}

void HalfCopies::refresh(Backend& backend, std::span<const Tensor> buffers) const {
  for (const auto& [place, copy] : copies_) {
    if (copy->is_fresh) continue;
    const Call& cast = plan_.calls[plan_.half_copies[place].cast];
    Access rounded = cast.outputs[0];
    rounded.buffer = 0;
    rounded.offset -= rounded.bytes().begin;
    spool::copy(backend, tensor_of(cast.inputs[0], buffers),
                tensor_of(rounded, std::span(&copy->values, 1)));
  }
}

void HalfCopies::mark_fresh() const {
  for (const auto& [place, copy] : copies_) copy->is_fresh = true;
}

}  // namespace spool::detail::cuda

#include "spool/core/replay/shortcuts.h"

namespace spool::detail {
namespace {

/// Keys that never come again are forgotten once there are this many.
constexpr std::size_t most_met_once = 1 << 18;

template <class Items>
std::size_t bytes_in(const Items& items) {
  return items.capacity() * sizeof(typename Items::value_type);
}

}  // namespace

Sketch::Sketch(const Tensor& tensor, BufferNames& names, Catalog& catalog) {
  if (!tensor.defined()) return;
  geometry = catalog.geometry(tensor.dtype(), tensor.shape(), tensor.strides());
  place = names.place_of(tensor);
  if (place.buffer > 0) bytes = names.bytes_of(place.buffer);
}

[[gnu::noinline]] Shortcut* Shortcuts::look_up(std::uint64_t key) {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : last_->next = found->second;
}

bool Shortcuts::is_worth_keeping(std::uint64_t key) {
  if (met_once_.size() == most_met_once) met_once_.clear();
  const auto [entry, is_new] = met_once_.insert(key);
  if (!is_new) met_once_.erase(entry);
  return !is_new;
}

Shortcut& Shortcuts::make() {
  void* place = memory_.allocate(sizeof(Shortcut), alignof(Shortcut));
  return *all_.emplace_back(new (place) Shortcut(&memory_));
}

void Shortcuts::keep(Shortcut& shortcut) {
  by_key_[shortcut.key] = &shortcut;
  last_ = last_->next = &shortcut;
  const Journal& calls = shortcut.calls;
  std::size_t bytes = sizeof shortcut + bytes_in(shortcut.outputs) + bytes_in(shortcut.outcomes) +
                      bytes_in(calls.entries) + bytes_in(calls.sites) + bytes_in(calls.values);
  if (shortcut.node) bytes += 2 * sizeof(Shortcut::NodeParts) + bytes_in(shortcut.node->inputs);
  bytes_ += static_cast<std::int64_t>(bytes);
}

void Shortcuts::clear() noexcept {
  for (Shortcut* shortcut : all_) std::destroy_at(shortcut);
  all_.clear();
  by_key_.clear();
  memory_.release();
  start_.next = nullptr;
  last_ = &start_;
  bytes_ = 0;
}

}  // namespace spool::detail

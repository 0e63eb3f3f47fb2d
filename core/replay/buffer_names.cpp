#include "spool/core/replay/buffer_names.h"

#include <algorithm>
#include <cstring>

namespace spool::detail {
namespace {

/// Copying and comparing a larger loan in each run could cost more than the plan does.
constexpr std::int64_t largest_checked_loan = 64 << 10;

/// Two loans of the same memory are one buffer.
const void* identity_of(const Storage& storage) {
  return storage.allocator != nullptr ? &storage : storage.block.get();
}

const std::byte* start_of(const Storage& storage) {
  return static_cast<const std::byte*>(storage.block.get());
}

}  // namespace

BufferNames::BufferNames() { allocator_.placeholders = this; }

BufferNames::~BufferNames() {
  for (const Storage* storage : spare_) delete storage;
}

void BufferNames::end() noexcept {
  forget_outside_after(0);
  for (Storage* storage : owned_) {
    storage->name = -1;
    storage->allocator = nullptr;  // so its last owner deletes it
  }
  owned_.clear();
  placeholders_.resize(1);
}

StorageRef BufferNames::take(std::int64_t bytes) {
  placeholders_.push_back({.bytes = bytes});
  return own(next_placeholder() - 1);
}

StorageRef BufferNames::own(BufferName placeholder) {
  Placeholder& known = placeholders_[placeholder];
  if (known.storage != nullptr) return StorageRef::share(known.storage);
  if (spare_.empty()) {
    spare_.reserve(2 * owned_.size() + 1);  // so that giving one back cannot fail
    spare_.push_back(new Storage);
  }
  Storage& storage = *spare_.back();
  owned_.push_back(&storage);
  spare_.pop_back();
  storage.size_class = static_cast<int>(owned_.size()) - 1;
  storage.name = placeholder;
  storage.serial = placeholder;
  storage.bytes = known.bytes;
  storage.version = known.version;
  storage.is_kept = known.is_kept;
  storage.allocator = &allocator_;
  storage.device = device_;
  known.storage = &storage;
  return StorageRef(&storage);
}

void BufferNames::unlist(Storage& storage) noexcept {
  owned_.back()->size_class = storage.size_class;
  owned_[storage.size_class] = owned_.back();
  owned_.pop_back();
  Placeholder& known = placeholders_[storage.name];
  known = {nullptr, known.bytes, storage.version, storage.is_kept};
}

void BufferNames::give_back(Storage* storage) noexcept {
  unlist(*storage);
  spare_.push_back(storage);
}

void BufferNames::give_memory(BufferName placeholder, Tensor filled) {
  Storage* storage = placeholders_[placeholder].storage;
  if (storage == nullptr) return;
  unlist(*storage);
  Storage& real = *fields(filled).storage.get();
  storage->name = 0;
  storage->is_kept = false;
  storage->serial = real.serial;
  storage->size_class = real.size_class;
  storage->block = std::move(real.block);
  storage->allocator = std::exchange(real.allocator, nullptr);
}

std::vector<BufferName> BufferNames::survivors() const {
  std::vector<BufferName> names;
  names.reserve(owned_.size());
  for (const Storage* storage : owned_) names.push_back(storage->name);
  std::ranges::sort(names);
  return names;
}

void BufferNames::point_at(Place place, Tensor& tensor) {
  if (place.buffer == 0) return;
  if (!tensor.has_data())
    fields(tensor).storage = place.buffer > 0 ? own(place.buffer) : outside(place.buffer).storage;
  fields(tensor).offset = place.offset + (place.buffer > 0 ? 0 : outside(place.buffer).base);
}

std::uint64_t& BufferNames::version_of(BufferName buffer) {
  if (buffer < 0) return outside(buffer).storage->version;
  Placeholder& known = placeholders_[buffer];
  return known.storage != nullptr ? known.storage->version : known.version;
}

// A tensor from outside needs no mark: it has a second owner here.
void BufferNames::mark_kept(BufferName buffer) {
  if (buffer <= 0) return;
  Placeholder& known = placeholders_[buffer];
  (known.storage != nullptr ? known.storage->is_kept : known.is_kept) = true;
}

std::size_t BufferNames::slot_of(const Storage& storage) const {
  const void* identity = identity_of(storage);
  std::size_t slot = mix(0, reinterpret_cast<std::uintptr_t>(identity));
  for (;; ++slot) {
    slot &= table_.size() - 1;
    if (table_[slot].identity == identity || table_[slot].buffer == 0) return slot;
  }
}

BufferNames::Place BufferNames::place_outside(const Tensor& tensor) {
  const TensorFields& self = fields(tensor);
  if (self.storage->name != 0) tensor.address();  // throws, since it has no values
  BufferName buffer = table_[slot_of(*self.storage.get())].buffer;
  if (buffer == 0) buffer = add_outside(tensor);
  return {buffer, self.offset - outside(buffer).base};
}

[[gnu::noinline]] BufferName BufferNames::add_outside(const Tensor& tensor) {
  const TensorFields& self = fields(tensor);
  if (tensor.device() != device_) {
    fail("a plan runs on one device, here {}, and was given a tensor on {}", device_,
         tensor.device());
  }
  Outside& added = outside_.emplace_back(Outside{self.storage, self.offset});
  if (self.storage->allocator == nullptr) {
    const Bytes reach = Geometry(self.dtype, self.shape, self.strides, 0).reach;
    added.borrowed_from = self.offset + reach.begin;
    const std::byte* first = start_of(*self.storage.get()) + added.borrowed_from;
    if (reach.size() <= largest_checked_loan)
      added.borrowed_bytes.assign(first, first + reach.size());
  }

  const auto count = static_cast<BufferName>(outside_.size());
  const bool grows = 4 * outside_.size() > table_.size();
  if (grows) table_.assign(4 * table_.size(), {});
  for (BufferName buffer = grows ? -1 : -count; buffer >= -count; --buffer) {
    const Storage& storage = *outside(buffer).storage.get();
    table_[slot_of(storage)] = {identity_of(storage), buffer};
  }
  return -count;
}

// Names leave the table in the opposite order to that of their coming, so no search is cut short.
void BufferNames::forget_outside_after(std::size_t count) {
  for (; outside_.size() > count; outside_.pop_back())
    table_[slot_of(*outside_.back().storage.get())] = {};
}

void BufferNames::check_loans() const {
  for (const auto& [storage, base, seen, from] : outside_) {
    if (storage->allocator != nullptr) continue;
    if (storage.is_sole() && !storage->lender) {
      fail(
          "the body borrows memory that may be gone when the plan runs; borrow it outside, or use "
          "from_values");
    }
    if (!seen.empty() &&
        std::memcmp(seen.data(), start_of(*storage.get()) + from, seen.size()) != 0) {
      fail(
          "the body changes borrowed memory after using it, and the plan runs only afterwards; use "
          "from_values");
    }
  }
}

}  // namespace spool::detail

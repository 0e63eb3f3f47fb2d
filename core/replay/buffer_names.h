#pragma once

#include <vector>

#include "spool/core/backend/allocator.h"
#include "spool/core/replay/journal.h"

namespace spool::detail {

/// Gives names to the storage that one run of a body uses. The tensors that the body makes are
/// placeholders, which have a name and no memory. Those that outlive the body get memory
/// afterwards.
class BufferNames final : Placeholders {
 public:
  /// A tensor's place: its buffer, and its offset there in bytes.
  struct Place {
    BufferName buffer = 0;
    std::int64_t offset = 0;
  };

  struct Outside {
    StorageRef storage;
    /// The offset of the first view that was used, from which the others count. So a slice of a
    /// data set is the same to a plan wherever it starts.
    std::int64_t base;
    std::vector<std::byte> borrowed_bytes{};  // as first seen, of a small loan
    std::int64_t borrowed_from = 0;
  };

  BufferNames();
  ~BufferNames() override;
  BufferNames(const BufferNames&) = delete;
  BufferNames& operator=(const BufferNames&) = delete;

  /// It hands out the placeholders.
  Allocator& allocator() { return allocator_; }

  void begin(const Device& device) { device_ = device; }
  /// Lets go of everything. A placeholder that is still held will never have values.
  void end() noexcept;

  /// A tensor from outside is held from now on, so that the plan can run on it.
  Place place_of(const Tensor& tensor) {
    const TensorFields& self = fields(tensor);
    if (!self.storage) return {};
    if (self.storage->allocator == &allocator_) return {self.storage->name, self.offset};
    return place_outside(tensor);
  }

  /// Makes `tensor`, which has no storage or else the right one, a view at this place. A
  /// placeholder that has no owner comes back as it was.
  void point_at(Place place, Tensor& tensor);

  BufferName next_placeholder() const { return static_cast<BufferName>(placeholders_.size()); }
  /// Uses up names, as if placeholders had been made and dropped.
  void skip_placeholders(int count) {
    for (; count > 0; --count) placeholders_.emplace_back();
  }
  std::int64_t bytes_of(BufferName placeholder) const { return placeholders_[placeholder].bytes; }
  void set_bytes(BufferName placeholder, std::int64_t bytes) {
    placeholders_[placeholder].bytes = bytes;
  }

  /// These work on a buffer of either kind, and on a placeholder without an owner too.
  std::uint64_t& version_of(BufferName buffer);
  void mark_kept(BufferName buffer);

  std::span<const Outside> outside() const { return outside_; }
  const Outside& outside(BufferName buffer) const { return outside_[-1 - buffer]; }
  /// Takes back the names of all but the first `count` tensors from outside.
  void forget_outside_after(std::size_t count);
  /// Throws if the plan would not find in borrowed memory what the body saw there.
  void check_loans() const;

  /// The placeholders that have an owner, in order.
  std::vector<BufferName> survivors() const;
  /// Whether a placeholder has just so many handles, and is no parameter.
  bool is_owned_only_by(BufferName placeholder, std::int64_t handles) const {
    const Storage& storage = *placeholders_[placeholder].storage;
    return storage.owners == handles && !storage.parameter;
  }
  /// Turns a placeholder into a real storage, by moving the memory of `filled` into it.
  void give_memory(BufferName placeholder, Tensor filled);

 private:
  struct Placeholder {
    Storage* storage = nullptr;  // null while it has no owner; then the last two fields hold
    std::int64_t bytes = 0;
    std::uint64_t version = 0;
    bool is_kept = false;
  };

  struct Known {
    const void* identity = nullptr;
    BufferName buffer = 0;
  };

  StorageRef take(std::int64_t bytes) override;
  void give_back(Storage* storage) noexcept override;
  StorageRef own(BufferName placeholder);
  void unlist(Storage& storage) noexcept;

  Place place_outside(const Tensor& tensor);
  BufferName add_outside(const Tensor& tensor);
  std::size_t slot_of(const Storage& storage) const;

  Allocator allocator_;
  Device device_;
  std::vector<Placeholder> placeholders_{1};  // by name
  std::vector<Storage*> owned_;               // each has its place here as its `size_class`
  std::vector<Storage*> spare_;
  std::vector<Outside> outside_;
  // The names of the tensors from outside, by address, with open addressing. Each layer call asks
  // it, and it is emptied in each run, where a map would allocate a node for each tensor.
  std::vector<Known> table_ = std::vector<Known>(256);
};

}  // namespace spool::detail

#pragma once

#include <unordered_map>

#include "spool/core/runtime/observer.h"

namespace spool::detail {

/// While it lives, it works out a hash of how each tensor was computed: by which operations, from
/// which numbers, and from which versions of which earlier tensors. It reads no values, so it waits
/// for no device and works under replay. Equal hashes mean equal values, given equal random draws.
class Provenance final : public OperationObserver {
 public:
  struct Known {
    std::uint64_t version;  // of the storage, when the hash was right
    std::uint64_t hash;
    bool is_earlier = false;
  };
  /// By the identity of each storage that was written.
  using Table = std::unordered_map<std::uint64_t, Known>;

  /// `earlier` lets a tensor that an earlier run made and cached count as if it were made again.
  explicit Provenance(Table earlier = {});

  std::uint64_t hash_of(const Tensor& tensor) const;
  Table take_table() { return std::move(table_); }

 private:
  void handle(Backend& below, const Operation& operation, Inputs inputs, Outputs outputs) override;

  Table table_;
};

}  // namespace spool::detail

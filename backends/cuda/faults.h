#pragma once

#include <functional>
#include <map>
#include <string>

#include "spool/backends/cuda/stream.h"

namespace spool::detail::cuda {

/// What a kernel passed to `report`.
struct Fault {
  std::int64_t rank;
  std::int64_t size;
  Word shown;
};

/// Faults that only the data shows. Kernels leave the first in a record on the device, and the next
/// synchronization throws it, in the name of the layer that made the call.
class Faults {
 public:
  using Describe = std::function<std::string(const Fault&)>;

  explicit Faults(const Stream& stream);

  /// For a call that cannot fail.
  Reporter observer() const { return {record_.get(), 0, 0}; }
  /// For one that can. Calls of one `kind` word their faults alike, so `describe` is kept only
  /// once.
  Reporter reporter(std::int64_t kind, Describe describe);

  const FaultRecord* record() const { return record_.get(); }
  /// If this copy of the record holds a fault, clears it and throws.
  void raise(const FaultRecord& copy) const;

 private:
  struct Site {
    std::string layers;
    Describe describe;
  };

  void clear() const;

  const Stream& stream_;
  Owned<FaultRecord*, cudaFree> record_;
  Word calls_ = 0;
  std::vector<Site> sites_;
  std::map<std::pair<std::int64_t, std::string>, int> site_numbers_;
};

}  // namespace spool::detail::cuda

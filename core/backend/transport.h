#pragma once

// How the processes of a job reach each other. Each of these is a shared library of its own, which
// is loaded only in a job of several.

#include <memory>
#include <string>
#include <vector>

#include "spool/core/tensor/tensor.h"

namespace spool::detail {

/// Adds up tensors of one device over all ranks, while the caller goes on.
class Sums {
 public:
  virtual ~Sums() = default;

  /// The two are contiguous and alike, of f32, f64 or i64. All ranks get the same bits.
  virtual void start(const Tensor& term, const Tensor& total) = 0;
  /// Work on the device from here on sees the totals of all that were started.
  virtual void finish() = 0;
};

/// Between the hosts. All ranks make the same calls in the same order.
class Transport : public Sums {
 public:
  virtual int rank() const = 0;
  virtual int count() const = 0;
  /// The same number for all ranks that run on one machine, and for no others.
  virtual int machine() const = 0;

  /// Says what this rank does next. Unless all say the same, nothing more is exchanged, and the
  /// next call that waits throws.
  virtual void announce(std::string action) = 0;
  /// From rank 0.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Rank 0 gets each rank's, and the others nothing.
  virtual std::vector<std::string> gather(std::string_view own) = 0;
};

using TransportFactory = std::unique_ptr<Transport> (*)();
using SumsFactory = std::unique_ptr<Sums> (*)(Transport& hosts, const Device& device);

}  // namespace spool::detail

#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "spool/core/tensor/tensor.h"

namespace spool {

/// For `Prefetcher`.
struct PrefetcherOptions {
  int ahead = 2;  ///< how many finished batches may wait
  /// Of the callback's random numbers. By default it follows from the runtime's seed, so give two
  /// prefetchers different ones.
  std::optional<std::uint64_t> seed{};
};

/// Makes batches with a callback, on a thread of its own, while the caller trains on earlier ones.
///
/// The callback runs on the host, in training mode and with no tape, and its random numbers depend
/// only on the seed and the step. So a run that is resumed at any step sees the same batches.
class Prefetcher {
 public:
  /// The tensors of one step.
  using Batch = std::vector<Tensor>;

  /// `make` is called with steps from 0 up to `count`.
  Prefetcher(std::int64_t count, std::function<Batch(std::int64_t step)> make,
             const PrefetcherOptions& options = {});
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// The number of steps.
  std::int64_t size() const;

  /// Batch number `step` on the current runtime's device, or what its callback threw. Work goes on
  /// with the steps after it.
  Batch operator[](std::int64_t step);

 private:
  class Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace spool

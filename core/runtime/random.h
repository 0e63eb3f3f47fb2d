#pragma once

#include "spool/core/runtime/create.h"

namespace spool {

class Backend;

/// A stream of random numbers. Each depends only on the seed and its position in the stream.
class Random {
 public:
  Random(Backend& backend, std::uint64_t seed);
  Random(const Random&) = delete;
  Random& operator=(const Random&) = delete;

  /// Starts the stream of this seed again, from `counter`. One counter gives four 32-bit words.
  void seed(std::uint64_t seed, std::int64_t counter = 0);

  /// i64 {seed, counter}, on the device. Clone it to remember a position; assign to it to return.
  const Tensor& state() const { return state_; }

  /// In [0, 1), also after rounding to `dtype`.
  Tensor uniform(const Shape& shape, DType dtype = DType::f32);
  /// With mean 0 and variance 1.
  Tensor normal(const Shape& shape, DType dtype = DType::f32);
  /// i64, uniform in [0, 2^62). Each takes two words.
  Tensor bits(const Shape& shape);

 private:
  Backend& backend() const;

  Backend& backend_;
  Tensor state_;
};

/// Seeds the current runtime. Every runtime starts from seed 0 unless it is given another.
void seed(std::uint64_t seed);

/// A seed from the current runtime's stream. Threads all start from seed 0, so give each its own:
/// `std::thread([own = draw_seed()] { seed(own); ... })`.
std::uint64_t draw_seed();

// These draw from the runtime of the device that the options name.

/// From `low` up to but not including `high`, also after rounding to the dtype.
Tensor uniform(const Shape& shape, double low = 0, double high = 1,
               const TensorOptions& options = {});
/// From the normal distribution with this mean and standard deviation.
Tensor normal(const Shape& shape, double mean = 0, double deviation = 1,
              const TensorOptions& options = {});
/// From `low` up to but not including `high`.
Tensor random_integers(const Shape& shape, std::int64_t low, std::int64_t high,
                       const TensorOptions& options = {.dtype = DType::i64});

}  // namespace spool

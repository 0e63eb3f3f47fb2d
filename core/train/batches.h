#pragma once

#include <array>
#include <iterator>
#include <optional>

#include "spool/core/tensor/tensor.h"

namespace spool {

struct BatchOptions {
  std::int64_t size = 32;
  bool shuffle = false;
  bool drop_last = false;  ///< leaves out a last batch that would be smaller
  /// Of the shuffles. By default it is drawn from the runtime's random stream.
  std::optional<std::uint64_t> seed{};
};

namespace detail {

/// Which rows go into which batch.
class BatchOrder {
 public:
  BatchOrder(std::span<const Tensor> columns, const BatchOptions& options);

  std::int64_t per_epoch() const { return per_epoch_; }
  /// The rows of `column` that make batch number `step`.
  Tensor take(const Tensor& column, std::int64_t step);

 private:
  void shuffle_for(std::int64_t epoch, const Device& device);

  BatchOptions options_;
  std::int64_t rows_ = 0;
  std::int64_t per_epoch_ = 0;
  std::uint64_t seed_ = 0;
  std::int64_t shuffled_epoch_ = -1;
  Tensor order_;
};

}  // namespace detail

/// Cuts tensors with equally many rows into batches:
///
///     for (auto [x, label] : Batches({images, labels}, {.size = 128, .shuffle = true})) ...
///
/// Each loop over it is the next epoch, with a shuffle of its own.
template <std::size_t N>
class Batches {
 public:
  using Batch = std::array<Tensor, N>;

  class Iterator {
   public:
    Iterator(Batches& batches, std::int64_t step)
        : batches_(&batches), step_(step), end_(step + batches.size()) {}
    Batch operator*() const { return (*batches_)[step_]; }
    Iterator& operator++() {
      ++step_;
      return *this;
    }
    bool operator==(std::default_sentinel_t /*end*/) const { return step_ == end_; }

   private:
    Batches* batches_;
    std::int64_t step_;
    std::int64_t end_;
  };

  explicit Batches(const Tensor (&columns)[N], const BatchOptions& options = {})
      : columns_(std::to_array(columns)), order_(columns_, options) {}

  /// Batches in an epoch.
  std::int64_t size() const { return order_.per_epoch(); }

  /// Batch number `step`, counted on through the epochs. It depends on that and the seed alone.
  Batch operator[](std::int64_t step) {
    Batch batch;
    for (std::size_t n = 0; n < N; ++n) batch[n] = order_.take(columns_[n], step);
    return batch;
  }

  Iterator begin() { return {*this, next_epoch_++ * size()}; }
  std::default_sentinel_t end() const { return {}; }

 private:
  Batch columns_;
  detail::BatchOrder order_;
  std::int64_t next_epoch_ = 0;
};

}  // namespace spool

#pragma once

#include <array>
#include <iterator>
#include <optional>
#include <tuple>

#include "spool/core/tensor/tensor.h"

namespace spool {

class Ranks;
class Visitor;

/// For `Batches`.
struct BatchOptions {
  std::int64_t size = 32;  ///< rows in a batch
  bool shuffle = false;    ///< each epoch takes the rows in a new order
  bool drop_last = false;  ///< leaves out a last batch that would be smaller
  /// Of the shuffles. By default it is drawn from the runtime's random stream.
  std::optional<std::uint64_t> seed{};
  /// These ranks share each batch, of `size` rows in all, and use rank 0's seed. A rank gets no
  /// rows of a batch that has fewer than there are ranks.
  const Ranks* ranks = nullptr;
};

namespace detail {

/// Which rows go into which batch.
class BatchOrder {
 public:
  BatchOrder(std::span<const Tensor> columns, const BatchOptions& options);

  std::int64_t per_epoch() const;
  /// The rows of `column` that make batch number `step`.
  Tensor take(const Tensor& column, std::int64_t step);

  std::int64_t position() const { return position_; }
  void set_position(std::int64_t position) { position_ = position; }
  /// The numbers of the first batch of a new loop, and of the one after its last.
  std::pair<std::int64_t, std::int64_t> begin_loop();
  /// Returns the position and moves it on by one, or returns -1 if so many epochs have ended.
  std::int64_t advance(std::int64_t epochs);
  void visit(Visitor& v);

 private:
  void shuffle_for(std::int64_t epoch, const Device& device);

  BatchOptions options_;
  std::int64_t rows_ = 0;
  std::int64_t seed_ = 0;
  std::int64_t position_ = 0;
  Tensor rows_marker_;  // its version tells when it has been loaded
  std::uint64_t seen_version_ = 0;
  std::optional<std::pair<std::int64_t, std::int64_t>> shuffled_for_;  // a seed and an epoch
  Tensor order_;
};

}  // namespace detail

/// Cuts tensors with equally many rows into batches:
///
///     for (auto [x, label] : Batches({images, labels}, {.size = 128, .shuffle = true})) ...
///
/// Each loop over it is the next epoch, with a shuffle of its own. As a module it is its options
/// and its position, and its first loop after being loaded goes on from there to the end of that
/// epoch. A run that can be resumed should loop over `epochs(count)` instead of counting them.
template <std::size_t N>
class Batches {
 public:
  /// The same rows of each tensor.
  using Batch = std::array<Tensor, N>;

  /// Goes through one epoch.
  class Iterator {
   public:
    explicit Iterator(Batches& batches) : batches_(&batches) {
      std::tie(step_, end_) = batches.order_.begin_loop();
    }
    /// The batch. Reading it moves `position()` past it.
    Batch operator*() const {
      batches_->order_.set_position(step_ + 1);
      return (*batches_)[step_];
    }
    /// On to the next batch.
    Iterator& operator++() {
      ++step_;
      return *this;
    }
    /// Whether the epoch is over.
    bool operator==(std::default_sentinel_t /*end*/) const { return step_ == end_; }

   private:
    Batches* batches_;
    std::int64_t step_ = 0;
    std::int64_t end_ = 0;
  };

  /// What `epochs` returns. `Owner` is a reference, unless the batches were a temporary.
  template <class Owner>
  class Epochs {
   public:
    /// It asks for the position at every step, so it also follows a checkpoint that is loaded
    /// within the loop.
    class Iterator {
     public:
      Iterator(Batches& batches, std::int64_t epochs) : batches_(&batches), epochs_(epochs) {
        ++*this;
      }
      /// The batch.
      Batch operator*() const { return (*batches_)[step_]; }
      /// On to the next batch.
      Iterator& operator++() {
        step_ = batches_->order_.advance(epochs_);
        return *this;
      }
      /// Whether the last epoch is over.
      bool operator==(std::default_sentinel_t /*end*/) const { return step_ < 0; }

     private:
      Batches* batches_;
      std::int64_t epochs_;
      std::int64_t step_ = 0;
    };

    /// Starts at `position()`.
    Iterator begin() { return {batches_, count_}; }
    /// The end of the last epoch.
    std::default_sentinel_t end() const { return {}; }

   private:
    friend class Batches;
    Epochs(Owner batches, std::int64_t count)
        : batches_(std::forward<Owner>(batches)), count_(count) {}

    Owner batches_;
    std::int64_t count_;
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

  /// The number of the batch after the last that a loop has given.
  std::int64_t position() const { return order_.position(); }

  /// The batches from `position()` to the end of the first `count` epochs. Such a loop resumes
  /// rightly from a checkpoint that was saved at any step of it.
  Epochs<Batches&> epochs(std::int64_t count) & { return {*this, count}; }
  Epochs<Batches> epochs(std::int64_t count) && { return {std::move(*this), count}; }

  /// Starts the next epoch, or goes on with one that was loaded.
  Iterator begin() { return Iterator(*this); }
  /// The end of that epoch.
  std::default_sentinel_t end() const { return {}; }

  /// Names its options and its position, for checkpoints.
  void visit(Visitor& v) { order_.visit(v); }

 private:
  Batch columns_;
  detail::BatchOrder order_;
};

}  // namespace spool

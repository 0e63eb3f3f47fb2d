#include "spool/core/train/batches.h"

#include <algorithm>
#include <numeric>

#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/recording.h"
#include "spool/core/tensor/view.h"

namespace spool::detail {

BatchOrder::BatchOrder(std::span<const Tensor> columns, const BatchOptions& options)
    : options_(options) {
  if (options.size < 1) fail("Batches: size must be at least 1, not {}", options.size);
  for (const Tensor& column : columns) {
    if (column.rank() == 0 || column.size(0) != columns[0].size(0) ||
        column.device() != columns[0].device()) {
      fail(
          "Batches: the tensors must have equally many rows on one device, but there are {} and {}",
          columns[0].shape(), column.shape());
    }
  }
  rows_ = columns[0].size(0);
  per_epoch_ = rows_ / options.size + (!options.drop_last && rows_ % options.size != 0 ? 1 : 0);
  if (options.seed) {
    seed_ = *options.seed;
  } else if (options.shuffle) {
    seed_ = Runtime::current().random().bits({}).item<std::int64_t>();
  }
}

void BatchOrder::shuffle_for(std::int64_t epoch, const Device& device) {
  Random random(Runtime::on(Device()).backend(), seed_);
  random.seed(seed_, epoch * rows_);
  const std::vector<std::int64_t> draws = random.bits({rows_}).to_vector<std::int64_t>();
  // Fisher and Yates, spelled out because std::shuffle differs between standard libraries.
  std::vector<std::int64_t> order(rows_);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t n = 1; n < rows_; ++n) std::swap(order[n], order[draws[n] % (n + 1)]);
  order_ = from_host(order.data(), rows_, {rows_}, {DType::i64, device});
  shuffled_epoch_ = epoch;
}

Tensor BatchOrder::take(const Tensor& column, std::int64_t step) {
  if (step < 0 || per_epoch_ == 0) fail("Batches: there is no batch {}", step);
  refuse_followed(column, "Batches");
  const std::int64_t start = step % per_epoch_ * options_.size;
  const std::int64_t count = std::min(options_.size, rows_ - start);
  if (!options_.shuffle) return view::slice(column, 0, start, count);

  if (shuffled_epoch_ != step / per_epoch_) shuffle_for(step / per_epoch_, column.device());
  Backend& backend = Runtime::on(column.device()).backend();
  Tensor batch = backend.empty(column.shape().with(0, count), column.dtype());
  backend.gather(column, {0, view::slice(order_, 0, start, count), Tensor()}, batch);
  return batch;
}

}  // namespace spool::detail

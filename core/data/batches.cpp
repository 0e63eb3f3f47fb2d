#include "spool/core/data/batches.h"

#include <algorithm>
#include <numeric>

#include "spool/core/parallel/job.h"
#include "spool/core/parallel/ranks.h"
#include "spool/core/runtime/bypass.h"
#include "spool/core/runtime/runtime.h"
#include "spool/core/tape/contents.h"
#include "spool/core/tensor/view.h"
#include "spool/core/train/module.h"

namespace spool::detail {

BatchOrder::BatchOrder(std::span<const Tensor> columns, const BatchOptions& options)
    : options_(options) {
  per_epoch();  // refuses a bad size now
  for (const Tensor& column : columns) {
    if (column.rank() == 0 || column.size(0) != columns[0].size(0) ||
        column.device() != columns[0].device()) {
      fail(
          "Batches: the tensors must have equally many rows on one device, but there are {} and {}",
          columns[0].shape(), column.shape());
    }
  }
  rows_ = columns[0].size(0);
  rows_marker_ = empty({rows_, 0}, {DType::u8, Device()});
  seen_version_ = fields(rows_marker_).storage->version;
  if (options.seed) {
    seed_ = static_cast<std::int64_t>(*options.seed);
  } else if (options.shuffle) {
    seed_ = Runtime::current().random().bits({}).item<std::int64_t>();
  }
  if (Job* job = options.ranks != nullptr ? job_of(*options.ranks) : nullptr) {
    job->agree("making batches", fmt::format("{} rows in {} {}batches of {}", rows_, per_epoch(),
                                             options.shuffle ? "shuffled " : "", options.size));
    job->hosts().broadcast(std::as_writable_bytes(std::span(&seed_, 1)));
  }
}

std::int64_t BatchOrder::per_epoch() const {
  const std::int64_t size = options_.size;
  if (size < 1) fail("Batches: size must be at least 1, not {}", size);
  return rows_ / size + (!options_.drop_last && rows_ % size != 0 ? 1 : 0);
}

std::pair<std::int64_t, std::int64_t> BatchOrder::begin_loop() {
  const std::int64_t count = per_epoch();
  if (count == 0) return {0, 0};
  const std::uint64_t version = fields(rows_marker_).storage->version;
  const bool was_loaded = std::exchange(seen_version_, version) != version;
  if (!was_loaded) position_ = (position_ + count - 1) / count * count;
  return {position_, (position_ / count + 1) * count};
}

std::int64_t BatchOrder::advance(std::int64_t epochs) {
  if (epochs < 0) fail("Batches: the number of epochs must be at least 0, not {}", epochs);
  seen_version_ = fields(rows_marker_).storage->version;
  const std::int64_t count = per_epoch();
  return count > 0 && position_ / count < epochs ? position_++ : -1;
}

void BatchOrder::visit(Visitor& v) {
  // It has no elements, and its shape makes loading refuse a position in data of another length.
  v("rows", rows_marker_);
  v("size", options_.size);
  v("shuffle", options_.shuffle);
  v("drop_last", options_.drop_last);
  v("seed", seed_);
  v("position", position_);
}

void BatchOrder::shuffle_for(std::int64_t epoch, const Device& device) {
  const Bypass bypass;  // the order lasts beyond a replayed body that asks for a batch
  Random random(Runtime::on(Device()).backend(), seed_);
  random.seed(seed_, epoch * rows_);
  const std::vector<std::int64_t> draws = random.bits({rows_}).to_vector<std::int64_t>();
  // Fisher and Yates, spelled out because std::shuffle differs between standard libraries.
  std::vector<std::int64_t> order(rows_);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t n = 1; n < rows_; ++n) std::swap(order[n], order[draws[n] % (n + 1)]);
  order_ = from_host(order.data(), rows_, {rows_}, {DType::i64, device});
  shuffled_for_ = {seed_, epoch};
}

Tensor BatchOrder::take(const Tensor& column, std::int64_t step) {
  const std::int64_t batches = per_epoch();
  if (step < 0 || batches == 0) fail("Batches: there is no batch {}", step);
  refuse_followed(column, "Batches");
  const std::int64_t start = step % batches * options_.size;
  const auto own_rows = [&](const Tensor& all) {
    Tensor rows = view::slice(all, 0, start, std::min(options_.size, rows_ - start));
    return options_.ranks != nullptr ? options_.ranks->shard(rows) : rows;
  };
  if (!options_.shuffle) return own_rows(column);

  const std::int64_t epoch = step / batches;
  if (shuffled_for_ != std::pair(seed_, epoch)) shuffle_for(epoch, column.device());
  Backend& backend = Runtime::on(column.device()).backend();
  const Tensor rows = own_rows(order_);
  Tensor batch = backend.empty(column.shape().with(0, rows.count()), column.dtype());
  backend.gather(column, {0, rows, Tensor()}, batch);
  return batch;
}

}  // namespace spool::detail

#include "spool/core/data/prefetcher.h"

#include <condition_variable>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "spool/core/runtime/mode.h"
#include "spool/core/runtime/runtime.h"

namespace spool {

class Prefetcher::Worker {
 public:
  Worker(std::int64_t steps, std::function<Batch(std::int64_t)> make, int ahead, std::uint64_t seed)
      : count(steps), make_(std::move(make)), ahead_(ahead), seed_(seed), thread_([this] {
          work();
        }) {}

  ~Worker() {
    std::unique_lock lock(mutex_);
    is_stopping_ = true;
    lock.unlock();
    changed_.notify_all();
    thread_.join();
  }

  Batch take(std::int64_t step) {
    std::unique_lock lock(mutex_);
    want_from(step);
    changed_.wait(lock, [&] { return made_.contains(step); });
    std::future<Batch> batch = std::move(made_.at(step));
    want_from(step + 1);
    return batch.get();
  }

  const std::int64_t count;

 private:
  void want_from(std::int64_t step) {
    first_ = step;
    end_ = std::min(step + ahead_, count);
    std::erase_if(made_,
                  [&](const auto& entry) { return entry.first < first_ || entry.first >= end_; });
    changed_.notify_all();
  }

  std::int64_t next_to_make() const {
    std::int64_t step = first_;
    while (made_.contains(step)) ++step;
    return step;
  }

  void work() {
    Runtime runtime({.threads = 1});
    const RuntimeScope scope(runtime);
    const ModeScope mode(Mode::training);
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return is_stopping_ || next_to_make() < end_; });
      if (is_stopping_) return;
      const std::int64_t step = next_to_make();
      lock.unlock();
      runtime.random().seed(seed_,
                            static_cast<std::int64_t>(static_cast<std::uint64_t>(step) << 32));
      std::packaged_task<Batch()> task([&] { return make_(step); });
      task();
      lock.lock();
      made_.emplace(step, task.get_future());
      changed_.notify_all();
    }
  }

  const std::function<Batch(std::int64_t)> make_;
  const int ahead_;
  const std::uint64_t seed_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_stopping_ = false;
  std::int64_t first_ = 0;  // the steps that are wanted: none until the first request
  std::int64_t end_ = 0;
  std::map<std::int64_t, std::future<Batch>> made_;
  std::thread thread_;  // last, since it starts at once and uses the other members
};

Prefetcher::Prefetcher(std::int64_t count, std::function<Batch(std::int64_t)> make,
                       const PrefetcherOptions& options) {
  if (count < 0 || options.ahead < 1)
    fail("Prefetcher: count must be at least 0 and ahead at least 1, not {} and {}", count,
         options.ahead);
  // It draws nothing, so it makes no difference whether a checkpoint is loaded before or after.
  const std::uint64_t seed =
      options.seed.value_or(~Runtime::current().random().state().to_vector<std::int64_t>()[0]);
  worker_ = std::make_unique<Worker>(count, std::move(make), options.ahead, seed);
}

Prefetcher::~Prefetcher() = default;

std::int64_t Prefetcher::size() const { return worker_->count; }

Prefetcher::Batch Prefetcher::operator[](std::int64_t step) {
  if (step < 0 || step >= size()) fail("Prefetcher: there is no batch {} among {}", step, size());
  Batch batch = worker_->take(step);
  for (Tensor& tensor : batch) {
    if (tensor.defined()) tensor = tensor.to(Runtime::current().device());
  }
  return batch;
}

}  // namespace spool

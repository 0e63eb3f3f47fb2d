// The transport on MPI, as libspool-mpi.so.
//
// MPI moves a nonblocking operation on only while it is being called. So operations wait in a
// queue, which a thread looks after now and then while the program computes, and the program itself
// once it waits.

#include <mpi.h>

#include <array>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <limits>
#include <mutex>
#include <numeric>
#include <thread>

#include "spool/core/backend/transport.h"

namespace spool::detail {
namespace {

using namespace std::chrono_literals;

constexpr auto nap = 200us;
constexpr auto longest_spin = 50ms;
constexpr std::int64_t largest_piece = 1 << 27;  // MPI counts in int

void check(int status, std::string_view action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("MPI cannot {}: {}", action, text.data());
}

MPI_Datatype type_of(DType dtype) {
  if (dtype == DType::f32) return MPI_FLOAT;
  return dtype == DType::f64 ? MPI_DOUBLE : MPI_INT64_T;
}

/// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t hash_of(std::string_view text) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char letter : text) hash = (hash ^ letter) * 0x100000001b3;
  return hash;
}

/// MPI knows which ranks can share memory. Host names may repeat between machines, or differ
/// between the containers of one.
int lowest_rank_on_machine(MPI_Comm world, int rank) {
  MPI_Comm machine = MPI_COMM_NULL;
  check(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine),
        "group the ranks by machine");
  check(MPI_Bcast(&rank, 1, MPI_INT, 0, machine), "reach the ranks on this machine");
  MPI_Comm_free(&machine);
  return rank;
}

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int has_ended = 0;
    int has_begun = 0;
    int threading = 0;
    MPI_Finalized(&has_ended);
    MPI_Initialized(&has_begun);
    if (has_ended != 0) fail("the program has ended MPI, which cannot start again");
    owns_mpi_ = has_begun == 0;
    check(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading)
                    : MPI_Query_thread(&threading),
          "start");
    check(MPI_Comm_dup(MPI_COMM_WORLD, &world_), "make a communicator");
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &count_);
    machine_ = lowest_rank_on_machine(world_, rank_);
    // A program that has started MPI itself may call it at any time.
    if (threading >= (owns_mpi_ ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE))
      helper_ = std::thread([this] { help(); });
  }

  // MPI_Finalize waits for all ranks. One that fails exits without it, which ends the job.
  ~MpiTransport() override {
    stop_helper();
    if (std::uncaught_exceptions() > exceptions_before_) return;
    try {
      announce("leaving");
      finish();
    } catch (const Error&) {
      return;  // the ranks that have not left report it
    }
    MPI_Comm_free(&world_);
    if (owns_mpi_) MPI_Finalize();
  }

  int rank() const override { return rank_; }
  int count() const override { return count_; }
  int machine() const override { return machine_; }

  // The largest hash and the largest complement match only if all hashes do.
  void announce(std::string action) override {
    const auto hash = static_cast<std::int64_t>(hash_of(action));
    const auto largest = std::make_shared<std::array<std::int64_t, 2>>(std::array{hash, ~hash});
    const auto begin = [=, this](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, largest->data(), 2, MPI_INT64_T, MPI_MAX, world_,
                            request);
    };
    submit({begin, [largest, action = std::move(action), this] {
              if ((*largest)[0] == ~(*largest)[1]) return;
              fail(
                  "the ranks are out of step: rank {} is {}, and another has left or does "
                  "something else",
                  rank_, action);
            }});
  }

  // In place, Open MPI would send the whole tensor up and down a tree, and not a piece to each
  // rank.
  void start(const Tensor& term, const Tensor& total) override {
    for (std::int64_t done = 0; done < term.count(); done += largest_piece) {
      submit({[=, this](MPI_Request* request) {
        const std::int64_t offset = done * size_of(term.dtype());
        return MPI_Iallreduce(static_cast<std::byte*>(term.address()) + offset,
                              static_cast<std::byte*>(total.address()) + offset,
                              static_cast<int>(std::min(largest_piece, term.count() - done)),
                              type_of(term.dtype()), MPI_SUM, world_, request);
      }});
    }
  }

  void finish() override {
    const std::lock_guard guard(mutex_);
    const auto start = std::chrono::steady_clock::now();
    while (!advance()) {
      if (std::chrono::steady_clock::now() - start > longest_spin) std::this_thread::sleep_for(nap);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

  void broadcast(std::span<std::byte> bytes) override {
    for (std::int64_t done = 0; done < std::ssize(bytes); done += largest_piece) {
      submit({[=, this](MPI_Request* request) {
        return MPI_Ibcast(&bytes[done],
                          static_cast<int>(std::min(largest_piece, std::ssize(bytes) - done)),
                          MPI_BYTE, 0, world_, request);
      }});
    }
    finish();
  }

  std::vector<std::string> gather(std::string_view own) override {
    const std::int64_t own_size = std::ssize(own);
    std::vector<std::int64_t> all_sizes(count_);
    submit({[&](MPI_Request* request) {
      return MPI_Iallgather(&own_size, 1, MPI_INT64_T, all_sizes.data(), 1, MPI_INT64_T, world_,
                            request);
    }});
    finish();
    const std::int64_t total = std::reduce(all_sizes.begin(), all_sizes.end());
    if (total > std::numeric_limits<int>::max())
      fail("MPI cannot gather {} bytes, which is more than 2 GiB", total);

    const std::vector<int> sizes(all_sizes.begin(), all_sizes.end());
    std::vector<int> starts(count_);
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
    std::string joined(rank_ == 0 ? total : 0, '\0');
    submit({[&](MPI_Request* request) {
      return MPI_Igatherv(own.data(), sizes[rank_], MPI_BYTE, joined.data(), sizes.data(),
                          starts.data(), MPI_BYTE, 0, world_, request);
    }});
    finish();
    std::vector<std::string> all(rank_ == 0 ? count_ : 0);
    for (std::size_t n = 0; n < all.size(); ++n) all[n] = joined.substr(starts[n], sizes[n]);
    return all;
  }

 private:
  struct Operation {
    std::function<int(MPI_Request*)> begin;
    std::function<void()> end = [] {};
  };

  void submit(Operation operation) {
    const std::lock_guard guard(mutex_);
    if (failure_) return;
    queue_.push_back(std::move(operation));
    if (!advance()) has_work_.notify_one();
  }

  /// Does what can be done without waiting, and says whether that was all.
  bool advance() {
    try {
      for (; !queue_.empty(); queue_.pop_front()) {
        if (request_ == MPI_REQUEST_NULL) check(queue_.front().begin(&request_), "begin to send");
        int is_done = 0;
        // One test moves an operation on by one round at most.
        for (int tests = 0; tests < 8 && is_done == 0; ++tests)
          check(MPI_Test(&request_, &is_done, MPI_STATUS_IGNORE), "reach the other ranks");
        if (is_done == 0) return false;
        queue_.front().end();
      }
    } catch (const Error&) {
      failure_ = std::current_exception();
      queue_.clear();
    }
    return true;
  }

  void stop_helper() {
    std::unique_lock guard(mutex_);
    is_stopping_ = true;
    guard.unlock();
    has_work_.notify_one();
    if (helper_.joinable()) helper_.join();
  }

  void help() {
    std::unique_lock guard(mutex_);
    while (true) {
      has_work_.wait(guard, [&] { return is_stopping_ || !queue_.empty(); });
      if (is_stopping_) return;
      guard.unlock();
      std::this_thread::sleep_for(nap);
      guard.lock();
      advance();
    }
  }

  const int exceptions_before_ = std::uncaught_exceptions();
  bool owns_mpi_ = false;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0;
  int count_ = 0;
  int machine_ = 0;

  std::mutex mutex_;  // of the rest, and of MPI
  std::condition_variable has_work_;
  bool is_stopping_ = false;
  std::deque<Operation> queue_;
  MPI_Request request_ = MPI_REQUEST_NULL;  // of the first in the queue, once it has begun
  std::exception_ptr failure_;
  std::thread helper_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] TransportFactory SPOOL_RANKS_ENTRY() {
  return []() -> std::unique_ptr<Transport> { return std::make_unique<MpiTransport>(); };
}

}  // namespace spool::detail

// Sums of CUDA tensors through NCCL, as libspool-cuda-ranks.so. They run on a stream of their own,
// beside the backward pass.

#include <nccl.h>

#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "spool/backends/cuda/ordering.h"
#include "spool/core/backend/transport.h"
#include "spool/core/runtime/runtime.h"

namespace spool::detail::cuda {
namespace {

void check_nccl(ncclResult_t status, std::string_view action) {
  if (status != ncclSuccess)
    fail("NCCL cannot {}: {}. {}", action, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

ncclDataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return ncclFloat32;
  return dtype == DType::f64 ? ncclFloat64 : ncclInt64;
}

class NcclSums final : public Sums {
 public:
  NcclSums(Transport& hosts, const Device& device) : hosts_(hosts), device_(device) {
    select_device(device_);
    stream_ = make_stream();
    mark_ = make_event();

    // Each of NCCL's algorithms adds in another order, and it would choose among them by estimated
    // speed.
    setenv("NCCL_ALGO", "Ring", /*replace=*/0);
    // All ranks would have to agree on a second try, so NCCL gets its room beforehand.
    allocator_of(Runtime::on(device).backend()).trim();
    select_device(device_);

    ncclUniqueId id{};
    if (hosts.rank() == 0) check_nccl(ncclGetUniqueId(&id), "start");
    hosts.broadcast(std::as_writable_bytes(std::span(&id, 1)));
    check_nccl(ncclCommInitRank(&communicator_, hosts.count(), id, hosts.rank()),
               fmt::format("join the ranks on {}, which must be this rank's alone", device));
    watcher_ = std::thread([this] { watch(); });
  }

  // After a failure, a sum may be waiting for a rank that will never join it.
  ~NcclSums() override {
    const bool has_failed = std::uncaught_exceptions() > exceptions_before_;
    if (!has_failed) Destroyer<cudaStreamSynchronize>()(stream_.get());
    {
      const std::lock_guard guard(mutex_);
      is_over_ = true;
    }
    ended_.notify_one();
    watcher_.join();
    static_cast<void>(has_failed ? ncclCommAbort(communicator_) : ncclCommDestroy(communicator_));
  }

  void start(const Tensor& term, const Tensor& total) override {
    hosts_.finish();  // NCCL would hang on ranks that are out of step
    select_device(device_);
    for (const Tensor& tensor : {term, total}) {
      order(home_of(tensor), stream_.get(), mark_);
      in_flight_.push_back(tensor);
    }
    const std::lock_guard guard(mutex_);
    check_nccl(ncclAllReduce(term.address(), total.address(), term.count(), type_of(term.dtype()),
                             ncclSum, communicator_, stream_.get()),
               "add up the ranks' tensors");
  }

  void finish() override {
    select_device(device_);
    for (const Tensor& tensor : in_flight_) order(stream_.get(), home_of(tensor), mark_);
    in_flight_.clear();
  }

 private:
  /// After a network fault a sum never ends, and whatever waits for the device hangs. Nothing can
  /// throw there, so this ends the process, and the launcher then ends the job.
  void watch() {
    std::unique_lock guard(mutex_);
    while (!ended_.wait_for(guard, std::chrono::milliseconds(500), [&] { return is_over_; })) {
      ncclResult_t status = ncclSuccess;
      if (ncclCommGetAsyncError(communicator_, &status) != ncclSuccess || status == ncclSuccess)
        continue;
      fmt::print(stderr, "NCCL has lost touch with the other ranks: {}. {}\n",
                 ncclGetErrorString(status), ncclGetLastError(nullptr));
      std::_Exit(EXIT_FAILURE);
    }
  }

  const int exceptions_before_ = std::uncaught_exceptions();
  Transport& hosts_;
  Device device_;
  StreamHandle stream_;
  Event mark_;
  ncclComm_t communicator_ = nullptr;
  std::vector<Tensor> in_flight_;  // so that their memory is not reused meanwhile

  std::mutex mutex_;  // only one thread at a time may use a communicator
  std::condition_variable ended_;
  bool is_over_ = false;
  std::thread watcher_;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] SumsFactory SPOOL_RANKS_ENTRY() {
  return [](Transport& hosts, const Device& device) -> std::unique_ptr<Sums> {
    return std::make_unique<NcclSums>(hosts, device);
  };
}

}  // namespace spool::detail::cuda

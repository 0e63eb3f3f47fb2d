// NCCL's all-reduce between processes, which pass their terms as files in a temporary folder.
//
// A real device works while its host is busy, and another rank may be waiting for that. So a term
// is sent at once, after just the work that its stream has been told to wait for. The total arrives
// only when something waits for that stream. With SIMULATED_NETWORK_FAULT set, it never does.

#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <thread>

#include "device.h"

using namespace simulated;  // NOLINT(google-global-names-in-headers): a unity build includes it

struct ncclComm {
  std::filesystem::path folder;
  int count;
  int rank;
  int device = current_device;
  long sent = 0;

  std::filesystem::path file(long number, int from, int to) const {
    return folder /
           (std::to_string(number) + "-" + std::to_string(from) + "-" + std::to_string(to));
  }

  /// To every rank. Returns the message's number.
  long send(std::string_view bytes) {
    for (int to = 0; to < count; ++to) {
      const std::filesystem::path draft = file(-1, rank, to);
      std::ofstream(draft, std::ios::binary) << bytes;
      std::filesystem::rename(draft, file(sent, rank, to));
    }
    return sent++;
  }

  std::string receive(long number, int from) const {
    const std::filesystem::path path = file(number, from, rank);
    while (!exists(path)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::ifstream stream(path, std::ios::binary);
    std::filesystem::remove(path);
    return {std::istreambuf_iterator<char>(stream), {}};
  }
};

namespace {

bool has_network_fault() { return std::getenv("SIMULATED_NETWORK_FAULT") != nullptr; }

template <class T>
cudaError_t receive_total(const ncclComm& comm, long number, void* total, std::size_t count) {
  while (has_network_fault()) std::this_thread::sleep_for(std::chrono::seconds(1));
  if (!Locked()->reach(total, count * sizeof(T))) return cudaErrorIllegalAddress;
  std::memset(total, 0, count * sizeof(T));
  for (int from = 0; from < comm.count; ++from) {
    const std::string term = comm.receive(number, from);
    if (term.size() != count * sizeof(T)) return cudaErrorIllegalAddress;
    for (std::size_t n = 0; n < count; ++n)
      static_cast<T*>(total)[n] += reinterpret_cast<const T*>(term.data())[n];
  }
  return cudaSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError) return "remote process exited or there was a network error";
  if (result == ncclInvalidUsage) return "invalid usage";
  return result == ncclInvalidArgument ? "invalid argument" : "unhandled error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const std::string pattern = std::filesystem::temp_directory_path() / "nccl-XXXXXX";
  *uniqueId = {};
  pattern.copy(uniqueId->internal, sizeof uniqueId->internal - 1);
  return mkdtemp(uniqueId->internal) != nullptr ? ncclSuccess : ncclSystemError;
}

// Two ranks cannot share a device.
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  if (rank < 0 || rank >= nranks || !std::filesystem::is_directory(commId.internal))
    return ncclInvalidArgument;
  ncclComm joined{commId.internal, nranks, rank};
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  const std::string own =
      std::to_string(joined.device) + " of " + (visible != nullptr ? visible : "all");
  const long number = joined.send(own);
  int users = 0;
  for (int from = 0; from < nranks; ++from) users += joined.receive(number, from) == own ? 1 : 0;
  if (users > 1) return ncclInvalidUsage;
  *comm = new ncclComm(joined);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* asyncError) {
  *asyncError = has_network_fault() ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  std::error_code is_in_use;
  std::filesystem::remove(comm->folder, is_in_use);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  if (op != ncclSum ||
      (datatype != ncclFloat32 && datatype != ncclFloat64 && datatype != ncclInt64))
    return ncclInvalidArgument;
  const Locked device;
  if (stream == nullptr || stream->device != comm->device || stream->capture != nullptr)
    return ncclInvalidUsage;
  const std::size_t bytes = count * (datatype == ncclFloat32 ? 4 : 8);
  const long number = comm->sent;
  const auto send = [=] {
    if (!Locked()->reach(sendbuff, bytes)) return cudaErrorIllegalAddress;
    comm->send({static_cast<const char*>(sendbuff), bytes});
    return cudaSuccess;
  };
  const auto receive = [=, joined = *comm] {
    if (datatype == ncclFloat32) return receive_total<float>(joined, number, recvbuff, count);
    if (datatype == ncclFloat64) return receive_total<double>(joined, number, recvbuff, count);
    return receive_total<std::int64_t>(joined, number, recvbuff, count);
  };
  const bool is_queued = device->enqueue(stream, send) == cudaSuccess &&
                         device->run(*stream, stream->submitted()) == cudaSuccess &&
                         device->enqueue(stream, receive) == cudaSuccess;
  return is_queued ? ncclSuccess : ncclUnhandledCudaError;
}

#pragma once

// What the backend asks of libspool-cudnn.so. That is a library of its own, so that the backend
// loads on a machine without cuDNN.

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <vector>

#include "spool/core/backend/backend.h"

namespace spool::detail::cuda {

/// cuDNN is promised that every tensor's address is a multiple of this.
inline constexpr std::int64_t dnn_alignment = 16;

struct DnnCall {
  enum class Method : std::uint8_t {
    convolve,
    convolve_input_grad,
    convolve_weight_grad,
    attend,
    attend_grad,
  };
  /// The places in `tensors`. Each convolution has the same three, and overwrites one of them.
  enum OfConvolution : std::uint8_t { image, weight, result };
  /// These are [B, H, rows, columns]. `bias` may be undefined, and `attend` stops at `log_sums`.
  enum OfAttention : std::uint8_t {
    query,
    key,
    value,
    bias,
    y,
    log_sums,
    dy,
    dquery,
    dkey,
    dvalue
  };

  Method method;
  std::vector<Tensor> tensors;
  KernelWindow window{};
  float scale = 0;
  bool causal = false;
};

struct DnnStatus {
  std::string failure{};  ///< empty after success
  bool is_out_of_memory = false;
};

inline bool is_out_of_memory(const DnnStatus& status) { return status.is_out_of_memory; }

/// An engine that is ready for calls with one method, one set of layouts and one of settings.
class DnnEngine {
 public:
  virtual ~DnnEngine() = default;
  virtual std::int64_t workspace_bytes() const = 0;
  /// Only queues work, so a graph may capture it.
  virtual DnnStatus run(const DnnCall& call, void* workspace, cudaStream_t stream) = 0;
};

/// cuDNN on the device that is current when it starts. It outlives its engines' runs.
class DnnLibrary {
 public:
  virtual ~DnnLibrary() = default;
  /// 91900 stands for 9.19.0.
  virtual std::int64_t version() const = 0;
  virtual std::string description() const = 0;
  virtual DnnStatus start() = 0;
  /// Takes the first engine, in the order of cuDNN's heuristic, that repeats its results.
  virtual DnnStatus choose(const DnnCall& call, std::shared_ptr<DnnEngine>& engine) = 0;
};

using DnnFactory = std::unique_ptr<DnnLibrary> (*)(bool allows_tf32);

}  // namespace spool::detail::cuda

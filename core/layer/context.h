#pragma once

#include "spool/core/backend/run.h"
#include "spool/core/layer/info.h"
#include "spool/core/runtime/mode.h"

namespace spool {

class Runtime;

/// What a layer's forward and backward both have: the backend, and the resources it asked for.
class Context {
 public:
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  /// Of the layer that is running.
  const LayerInfo& info() const { return info_; }
  /// Of the inputs' device.
  Backend& backend() const { return backend_; }
  /// The mode of the forward pass.
  bool training() const { return mode_ == Mode::training; }

  /// See `spool::run`.
  void run(const Formula& formula, List<Operand> inputs, List<Destination> outputs,
           const RunOptions& options = {}) const {
    spool::run(backend_, formula, inputs, outputs, options);
  }
  /// See `spool::copy`.
  void copy(const Operand& source, Destination target) const {
    spool::copy(backend_, source, target);
  }
  /// The `spool::matmul` that fills a destination.
  void matmul(const Tensor& a, const Tensor& b, Destination c) const {
    spool::matmul(backend_, a, b, c);
  }

  /// Contiguous scratch memory that is good until this call returns.
  Tensor workspace(const Shape& shape, DType dtype) const;

 protected:
  Context(const LayerInfo& info, Runtime& runtime, Mode mode);
  ~Context();

  /// The runtime that the layer runs on.
  Runtime& runtime() const { return runtime_; }
  /// Throws if a tensor that is to outlast the call is in the workspace.
  void refuse_workspace(const Tensor& lasting) const;

 private:
  const LayerInfo& info_;
  Runtime& runtime_;
  Backend& backend_;
  Mode mode_;
  std::int64_t workspace_mark_;
  detail::Scope<std::string_view> name_;
};

}  // namespace spool

#include "spool/backends/cuda/dnn.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "spool/backends/cuda/cuda_backend.h"
#include "spool/core/backend/plugin.h"

namespace spool::detail::cuda {
namespace {

/// All that the choice of an engine depends on.
std::vector<std::int64_t> key_of(const DnnCall& call) {
  std::vector<std::int64_t> key = {static_cast<std::int64_t>(call.method), call.causal,
                                   std::bit_cast<std::int32_t>(call.scale)};
  for (const Size2d& size : {call.window.stride, call.window.padding, call.window.dilation})
    key.insert(key.end(), {size.height, size.width});
  for (const Tensor& x : call.tensors) {
    key.push_back(x.defined() ? static_cast<std::int64_t>(x.dtype()) : -1);
    key.insert(key.end(), x.shape().begin(), x.shape().end());
    key.insert(key.end(), x.strides().begin(), x.strides().end());
  }
  return key;
}

/// Many of cuDNN's kernels count elements in 32 bits.
bool reaches_too_far(const Tensor& x) {
  std::int64_t last = 0;
  for (int axis = 0; axis < x.rank(); ++axis) last += (x.size(axis) - 1) * x.strides()[axis];
  return last >= std::numeric_limits<std::int32_t>::max();
}

}  // namespace

Dnn& CudaBackend::dnn() {
  if (!dnn_) dnn_ = std::make_shared<Dnn>(*this, stream_);
  return *dnn_;
}

/// Returns the call's failure, unless that is a full device.
template <class Call>
std::string Dnn::attempt(std::string_view action, const Call& call) const {
  const DnnStatus status = stream_.again_if_full(call);
  if (!status.failure.empty()) cudaGetLastError();
  if (is_out_of_memory(status)) fail("cuDNN cannot {}: out of memory", action);
  return status.failure;
}

Dnn::Dnn(CudaBackend& backend, const Stream& stream) : backend_(backend), stream_(stream) {
  absence_ = load();
}

Dnn::~Dnn() {
  between_captures([&] {
    choices_.clear();
    library_.reset();
  });
}

std::string Dnn::load() {
  const char* setting = std::getenv("SPOOL_CUDNN");
  if (setting != nullptr && setting == std::string_view("0")) return "SPOOL_CUDNN is 0";
  const auto make = load_plugin<DnnFactory>("cudnn", SPOOL_TEXT_OF(SPOOL_DNN_ENTRY));
  if (make == nullptr) return fmt::format("cuDNN is absent: {}", dlerror());
  library_ = make(backend_.allows_tf32());
  stream_.select();
  const std::string failure = attempt("start", [&] { return library_->start(); });
  return failure.empty() ? "" : "cuDNN cannot start: " + failure;
}

const Dnn::Choice& Dnn::choice_for(const DnnCall& call) {
  constexpr std::ptrdiff_t most_kept = 1024;
  std::vector<std::int64_t> key = key_of(call);
  auto found = choices_.find(key);
  if (found == choices_.end()) {
    const auto is_in_no_graph = [](const auto& entry) { return entry.second.use_count() == 1; };
    if (std::ranges::count_if(choices_, is_in_no_graph) >= most_kept) {
      stream_.wait();
      std::erase_if(choices_, is_in_no_graph);
    }
    auto choice = std::make_shared<Choice>();
    stream_.select();
    choice->refusal =
        attempt("choose an engine", [&] { return library_->choose(call, choice->engine); });
    found = choices_.emplace(std::move(key), std::move(choice)).first;
  }
  // A refusal is kept too, or a capture might have to ask again.
  backend_.reserve(found->second);
  return *found->second;
}

std::string Dnn::run(const DnnCall& call) {
  if (std::ranges::any_of(call.tensors, reaches_too_far)) return "a tensor spans 2^31 elements";
  const Choice& choice = choice_for(call);
  if (!choice.engine) return choice.refusal;

  // Each call has its own workspace, so calls may run side by side in a graph.
  const Tensor workspace =
      backend_.empty({std::max<std::int64_t>(choice.engine->workspace_bytes(), 1)}, DType::u8);
  std::vector<const Tensor*> tensors;
  tensors.reserve(call.tensors.size());
  for (const Tensor& x : call.tensors) tensors.push_back(&x);
  stream_.submit(tensors, [&] {
    const std::string failure = attempt(
        "run", [&] { return choice.engine->run(call, workspace.address(), stream_.handle()); });
    if (!failure.empty()) fail("cuDNN cannot run, and SPOOL_CUDNN=0 avoids it. {}", failure);
  });
  return "";
}

}  // namespace spool::detail::cuda

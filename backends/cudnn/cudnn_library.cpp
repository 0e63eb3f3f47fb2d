// Convolution and attention as graphs of cudnn-frontend, which knows the form that each version of
// cuDNN wants. Its headers are slow to compile, so no other file includes them.

#include <cudnn_frontend.h>

#include <algorithm>
#include <array>

#include "spool/backends/cuda/dnn_library.h"

namespace spool::detail::cuda {
namespace {

namespace frontend = cudnn_frontend;
using Node = std::shared_ptr<frontend::graph::Tensor_attributes>;
using Method = DnnCall::Method;

/// Adds cuDNN's own account of its last failure. The frontend keeps a status only as words, and
/// a kernel that finds no room as it is loaded is reported in the driver's.
DnnStatus failure(std::string message) {
  std::array<char, 2048> account{};
  cudnnGetLastErrorString(account.data(), account.size());
  message = message + ' ' + account.data();
  const bool is_full = std::ranges::any_of(
      std::array{"ALLOCATION_FAILED", "OUT_OF_MEMORY", "out of memory"},
      [&](const char* words) { return message.find(words) != std::string::npos; });
  std::ranges::replace(message, '\n', ' ');
  return {message.substr(0, 400), is_full};
}

DnnStatus status_of(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? DnnStatus() : failure(cudnnGetErrorString(status));
}

DnnStatus status_of(frontend::error_t status) {
  return status.is_good() ? DnnStatus() : failure("cuDNN says: " + status.get_message());
}

frontend::DataType_t type_of(DType dtype) {
  if (dtype == DType::f16) return frontend::DataType_t::HALF;
  return dtype == DType::bf16 ? frontend::DataType_t::BFLOAT16 : frontend::DataType_t::FLOAT;
}

/// The number by which the graph knows the tensor at this place in the call.
std::int64_t uid_of(std::size_t place) { return static_cast<std::int64_t>(place) + 1; }

/// Writes a call's mathematics into a graph.
class Describer {
 public:
  Describer(frontend::graph::Graph& graph, const DnnCall& call) : graph_(graph), call_(call) {}

  void describe() const {
    using namespace frontend::graph;
    using enum DnnCall::OfConvolution;
    graph_.set_io_data_type(type_of(call_.tensors[0].dtype()))
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    switch (call_.method) {
      case Method::convolve:
        return output(result, graph_.conv_fprop(input(image), input(weight),
                                                window<Conv_fprop_attributes>()));
      case Method::convolve_input_grad:
        return output(image, graph_.conv_dgrad(input(result), input(weight),
                                               window<Conv_dgrad_attributes>()));
      case Method::convolve_weight_grad:
        return output(weight, graph_.conv_wgrad(input(result), input(image),
                                                window<Conv_wgrad_attributes>()));
      case Method::attend: return attend();
      case Method::attend_grad: return attend_grad();
    }
  }

 private:
  void lay_out(std::size_t place, frontend::graph::Tensor_attributes& node) const {
    const Tensor& x = call_.tensors.at(place);
    node.set_uid(uid_of(place))
        .set_data_type(type_of(x.dtype()))
        .set_dim({x.shape().begin(), x.shape().end()})
        .set_stride({x.strides().begin(), x.strides().end()});
  }

  Node input(std::size_t place) const {
    frontend::graph::Tensor_attributes node;
    lay_out(place, node);
    return graph_.tensor(node);
  }

  void output(std::size_t place, const Node& node) const { lay_out(place, node->set_output(true)); }

  /// cuDNN reads the number of groups from the shapes.
  template <class Attributes>
  Attributes window() const {
    const auto both = [](Size2d size) {
      return std::vector<std::int64_t>{size.height, size.width};
    };
    return Attributes()
        .set_padding(both(call_.window.padding))
        .set_stride(both(call_.window.stride))
        .set_dilation(both(call_.window.dilation));
  }

  template <class Attributes>
  Attributes scores() const {
    Attributes attributes;
    attributes.set_attn_scale(call_.scale);
    if (call_.causal) {
      attributes.set_diagonal_alignment(frontend::DiagonalAlignment_t::TOP_LEFT)
          .set_diagonal_band_right_bound(0);
    }
    if (call_.tensors[DnnCall::bias].defined()) attributes.set_bias(input(DnnCall::bias));
    return attributes;
  }

  void attend() const {
    using enum DnnCall::OfAttention;
    const auto results =
        graph_.sdpa(input(query), input(key), input(value),
                    scores<frontend::graph::SDPA_attributes>().set_generate_stats(true));
    output(y, results[0]);
    output(log_sums, results[1]);
  }

  void attend_grad() const {
    using enum DnnCall::OfAttention;
    const auto results = graph_.sdpa_backward(
        input(query), input(key), input(value), input(y), input(dy), input(log_sums),
        scores<frontend::graph::SDPA_backward_attributes>().set_deterministic_algorithm(true));
    output(dquery, results[0]);
    output(dkey, results[1]);
    output(dvalue, results[2]);
  }

  frontend::graph::Graph& graph_;
  const DnnCall& call_;
};

class Engine final : public DnnEngine {
 public:
  explicit Engine(cudnnHandle_t handle) : handle_(handle) {}

  DnnStatus build(const DnnCall& call, bool allows_tf32) {
    Describer(graph_, call).describe();
    frontend::error_t status = graph_.validate();
    if (status.is_good()) status = graph_.build_operation_graph(handle_);
    if (status.is_good())
      status =
          graph_.create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
    if (status.is_bad()) return status_of(status);
    bar_engines(call, allows_tf32);

    // The frontend's own loop would pass over an engine that merely found the device full, and the
    // results would then depend on how much memory was free.
    DnnStatus built;
    for (; index_ < graph_.get_execution_plan_count(); ++index_) {
      built = status_of(graph_.build_plan_at_index(index_));
      if (built.is_out_of_memory) return built;
      if (built.failure.empty())
        return status_of(graph_.get_workspace_size_plan_at_index(index_, workspace_bytes_));
    }
    return {"no engine is usable, repeats its results and is precise; of the last, " +
            built.failure};
  }

  std::int64_t workspace_bytes() const override { return workspace_bytes_; }

  DnnStatus run(const DnnCall& call, void* workspace, cudaStream_t stream) override {
    std::unordered_map<std::int64_t, void*> addresses;
    for (std::size_t n = 0; n < call.tensors.size(); ++n) {
      if (call.tensors[n].defined()) addresses[uid_of(n)] = call.tensors[n].address();
    }
    if (const cudnnStatus_t status = cudnnSetStream(handle_, stream)) return status_of(status);
    return status_of(graph_.execute_plan_at_index(handle_, addresses, workspace, index_));
  }

 private:
  void bar_engines(const DnnCall& call, bool allows_tf32) {
    using enum frontend::NumericalNote_t;
    graph_.deselect_numeric_notes({NONDETERMINISTIC});
    if (call.method == Method::attend || call.method == Method::attend_grad) return;
    graph_.deselect_numeric_notes(
        {DOWN_CONVERT_INPUTS, REDUCED_PRECISION_REDUCTION, FFT, WINOGRAD});
    // Tensor cores take f32 as TF32.
    if (call.tensors[0].dtype() == DType::f32 && !allows_tf32)
      graph_.deselect_numeric_notes({TENSOR_CORE});
    graph_.deselect_workspace_greater_than(std::int64_t{1} << 30);
  }

  cudnnHandle_t handle_;
  frontend::graph::Graph graph_;
  std::int64_t index_ = 0;  // among the heuristic's answers
  std::int64_t workspace_bytes_ = 0;
};

class Cudnn final : public DnnLibrary {
 public:
  explicit Cudnn(bool allows_tf32) : allows_tf32_(allows_tf32) {}
  ~Cudnn() override {
    if (handle_ != nullptr) cudnnDestroy(handle_);
  }
  Cudnn(const Cudnn&) = delete;
  Cudnn& operator=(const Cudnn&) = delete;

  std::int64_t version() const override { return static_cast<std::int64_t>(cudnnGetVersion()); }

  std::string description() const override {
    return fmt::format("{}.{}.{}, through cudnn-frontend {}.{}.{}", version() / 10000,
                       version() / 100 % 100, version() % 100, CUDNN_FRONTEND_MAJOR_VERSION,
                       CUDNN_FRONTEND_MINOR_VERSION, CUDNN_FRONTEND_PATCH_VERSION);
  }

  DnnStatus start() override {
    cudnnHandle_t handle = nullptr;
    const cudnnStatus_t status = cudnnCreate(&handle);
    if (status == CUDNN_STATUS_SUCCESS) handle_ = handle;
    return status_of(status);
  }

  DnnStatus choose(const DnnCall& call, std::shared_ptr<DnnEngine>& engine) override try {
    auto built = std::make_shared<Engine>(handle_);
    DnnStatus status = built->build(call, allows_tf32_);
    if (status.failure.empty()) engine = std::move(built);
    return status;
  } catch (const frontend::cudnnException& error) {
    return failure(error.what());
  }

 private:
  bool allows_tf32_;
  cudnnHandle_t handle_ = nullptr;
};

}  // namespace

extern "C" [[gnu::visibility("default")]] DnnFactory SPOOL_DNN_ENTRY() {
  return [](bool allows_tf32) -> std::unique_ptr<DnnLibrary> {
    return std::make_unique<Cudnn>(allows_tf32);
  };
}

}  // namespace spool::detail::cuda
